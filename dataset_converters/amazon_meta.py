"""Streams the product metadata of Amazon's three editions."""

import html
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.errors import InputError
from dataset_converters.tables import arrays, streams
from dataset_converters.tables.json_tokens import JSON, Tokens, tokens_of
from dataset_converters.tables.python_literals import PYTHON
from dataset_converters.tables.threads import prefetched
from dataset_converters.vectors import Vectors

CNN_RECORD = np.dtype([("asin", "S10"), ("values", "<f4", 4096)])
_ASIN = re.compile(rb"""asin["']: ?["'](\w+)["']""")
_PYTHON_LINE = re.compile(rb"\s*\{'")  # as in the 2014 edition
# Most tokens of a 2014 line are its related products, which are not needed.
_RELATED = re.compile(rb"'related': \{'\w+': \[[^}\n]*\}")
_TAG = re.compile(r"</?[a-zA-Z][^<>\0]{0,500}>")
_THUMBNAIL = r"\._[^./]*_(\.\w+)$"


class _Values(NamedTuple):
    """Any number of texts for each product, in the products' order."""

    texts: pa.Array
    products: np.ndarray
    n_products: int

    def where(self, kept: np.ndarray) -> "_Values":
        return _Values(self.texts.filter(kept), self.products[kept], self.n_products)

    def lists(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(np.searchsorted(self.products, np.arange(self.n_products + 1)), self.texts)

    def joined(self, mark: str = " ") -> pa.Array:
        return pc.binary_join(self.lists(), arrays.literal(mark))

    def first(self) -> pa.Array:
        return self.where(np.diff(self.products, prepend=-1) > 0).joined()


class _Records:
    """The values of a block's lines, at any depth, by the line's key under which they stand."""

    def __init__(self, tokens: Tokens, count: int) -> None:
        self.texts, self.count = tokens.texts, count
        self.is_key, self.keys = tokens.keys()
        names = self.texts.take(self.keys).dictionary_encode()
        self.names, self.codes = names.dictionary.to_pylist(), names.indices.to_numpy()
        self.lines = tokens.lines(self.keys)
        self.sizes = np.diff(self.keys, append=len(self.texts)) - 1

    def values(self, *names: str, inner_key: str = "") -> _Values:
        """What is not empty under the first of `names` that has any; with `inner_key`, only under that nested key."""
        found, taken = [(self.keys[:0], self.lines[:0])], np.zeros(self.count, bool)
        for name in filter(self.names.__contains__, names):
            keys = np.flatnonzero(self.codes == self.names.index(name))
            keys = keys[~taken[self.lines[keys]]]
            sizes = self.sizes[keys]
            leaves = np.repeat(self.keys[keys] + 1 - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())
            texts = self.texts.take(leaves)
            kept = ~self.is_key[leaves] & arrays.filled(texts)
            if inner_key:
                last_keys = np.maximum.accumulate(np.where(self.is_key[leaves], np.arange(len(leaves)), 0))
                kept &= arrays.mask_of(pc.equal(texts, inner_key))[last_keys]
            lines = np.repeat(self.lines[keys], sizes)[kept]
            taken[lines] = True
            found.append((leaves[kept], lines))
        leaves, lines = (np.concatenate(each) for each in zip(*found, strict=True))
        order = np.argsort(leaves, kind="stable")
        return _Values(self.texts.take(leaves[order]), lines[order], self.count)


def read_products(path: Path, wanted: Collection[str]) -> pd.DataFrame:
    """The first line of each wanted product, as a row under its id. `_products` names the columns."""
    blocks = []
    for numbers, tokens in prefetched(_tokens(path, wanted)):
        blocks.append(_products(_Records(tokens, len(numbers))))
        if not (named := arrays.filled(blocks[-1]["asin"])).all():
            raise InputError(f"{path}, line {numbers[named.argmin()]}: no asin. Give the publisher's meta file.")
    if not blocks:
        return pd.DataFrame()
    table = pa.Table.from_batches(blocks)
    products = table.to_pandas(
        types_mapper=lambda kind: pd.StringDtype("pyarrow") if kind == arrays.TEXT else pd.ArrowDtype(kind)
    )
    products.index = pd.Index(table["asin"].to_numpy(), object)
    kept = products.index.isin(wanted) & ~products.index.duplicated()
    return products if kept.all() else products[kept]


def _tokens(path: Path, wanted: Collection[str]) -> Iterator[tuple[np.ndarray, Tokens]]:
    """The numbers and tokens of many lines at a time. A line that names only other products is not parsed."""
    for first_line, block in streams.blocks(path):
        lines = streams.lines_of(block)
        named = np.array(
            [(found.start(), found[1].decode() in wanted) for found in _ASIN.finditer(block)], int
        ).reshape(-1, 2)
        places = np.searchsorted(arrays.offsets_of(lines), named[:, 0], "right") - 1
        kept = ~arrays.mask_of(pc.utf8_is_space(lines))
        kept[places] = False
        kept[places[named[:, 1] > 0]] = True
        if kept.any():
            block = block if kept.all() else arrays.bytes_of(lines.filter(kept)).to_pybytes()
            numbers = first_line + np.flatnonzero(kept)
            if _PYTHON_LINE.match(block):
                yield numbers, tokens_of(path, numbers, _RELATED.sub(b"'related': 0", block), PYTHON)
            else:
                yield numbers, tokens_of(path, numbers, block, JSON)


def _products(records: _Records) -> pa.RecordBatch:
    title, brand = (_plain(records.values(*names).joined()) for names in (["title"], ["brand", "store"]))
    categories = _distinct(records.values("categories", "category"))
    named = categories.joined(", ")
    comma = pc.if_else(arrays.filled(brand) & arrays.filled(named), arrays.literal(", "), arrays.literal(""))
    parts = (records.values(name).joined() for name in ("description", "feature", "features"))
    return pa.RecordBatch.from_pydict(
        {
            "asin": records.values("parent_asin", "asin").first(),
            # Some titles of 2018 are the page's script.
            "title": pc.if_else(pc.match_substring(title, "getTime"), arrays.literal(""), title),
            "keywords": arrays.concatenated(brand, comma, named),
            "description": _plain(pc.binary_join_element_wise(*parts, arrays.literal(" "))),
            "brand": brand,
            "categories": categories.lists(),
            "price": pc.utf8_slice_codeunits(records.values("price").first(), 0, 20),
            "photo": _photos(records),
        }
    )


def _plain(texts: pa.Array) -> pa.Array:
    """Without HTML, on one line."""
    return arrays.single_spaced(arrays.edited(texts, "<&", lambda text: html.unescape(_TAG.sub(" ", text))))


def _distinct(values: _Values) -> _Values:
    """Each product's different texts, without HTML."""
    spellings = values.texts.dictionary_encode()
    plain = _plain(spellings.dictionary).dictionary_encode().take(spellings.indices)
    repeated = pd.Index(values.products * len(plain.dictionary) + plain.indices.to_numpy()).duplicated()
    texts = plain.dictionary_decode()
    return values._replace(texts=texts).where(arrays.filled(texts) & ~repeated)


def _photos(records: _Records) -> pa.Array:
    """The address of each product's first photo, at full size."""
    photos = pc.replace_substring_regex(records.values("imageURL", "image").first(), _THUMBNAIL, r"\1")
    for better in (records.values("images", inner_key="large"), records.values("imUrl", "imageURLHighRes")):
        addresses = better.first()
        photos = pc.if_else(arrays.filled(addresses), addresses, photos)
    return photos


def read_cnn_features(path: Path, wanted: Collection[str]) -> Vectors:
    """The wanted products' rows of an `image_features_*.b` file."""
    found: dict[str, np.ndarray] = {}
    with streams.open_bytes(path) as stream:
        while block := stream.read(1024 * CNN_RECORD.itemsize):
            if len(block) % CNN_RECORD.itemsize:
                raise InputError(f"{path} is cut short, or is not made of {CNN_RECORD.itemsize:,}-byte records.")
            records = np.frombuffer(block, CNN_RECORD)
            for row, asin in enumerate(name.decode("latin-1") for name in records["asin"]):
                if asin in wanted:
                    found.setdefault(asin, records["values"][row].copy())
    if not found:
        raise InputError(f"{path} has features for none of the products. Give the file of the same category.")
    return Vectors(list(found), np.stack(list(found.values()))).check(path)
