"""Streams the product metadata of Amazon's three editions."""

import ast
import html
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dataset_converters.errors import InputError
from dataset_converters.tables import rows, streams
from dataset_converters.tables.json_tokens import json_object
from dataset_converters.vectors import Vectors

MAX_LITERAL_COMMAS = 100_000  # Python's parser takes some 500 bytes for each value
CNN_RECORD = np.dtype([("asin", "S10"), ("values", "<f4", 4096)])
_ASIN = re.compile(r"""asin["']: ?["'](\w+)["']""")
# Most of a 2014 line is its related products and sales ranks, which are slow to parse and not needed.
_RELATED = re.compile(r"'(?:related|salesRank)': \{[\w' &:,\[\]]*\}", re.ASCII)
_TAG = re.compile(r"</?[a-zA-Z][^<>]{0,500}>")
_THUMBNAIL = re.compile(r"\._[^./]*_(?=\.\w+$)")


class Product(NamedTuple):
    title: str
    keywords: str
    description: str
    brand: str
    categories: tuple[str, ...]
    price: str
    photo: str


def read_products(path: Path, wanted: Collection[str]) -> dict[str, Product]:
    """The first line of each wanted product. Only those lines are parsed."""
    with warnings.catch_warnings(action="ignore"):  # Python's parser warns of odd backslashes
        return _read_products(path, wanted)


def _read_products(path: Path, wanted: Collection[str]) -> dict[str, Product]:
    products: dict[str, Product] = {}
    for number, line in enumerate(streams.lines(path), 1):
        named = _ASIN.findall(line)
        if line.isspace() or (named and not any(asin in wanted for asin in named)):
            continue
        record = _literal(path, number, line) if line.lstrip().startswith("{'") else json_object(path, number, line)
        asin = rows.as_text(record.get("parent_asin") or record.get("asin"))
        if not asin:
            raise InputError(f"{path}, line {number}: no asin. Give the publisher's meta file.")
        if asin in wanted and asin not in products:
            products[asin] = _product(record)
    return products


def _literal(path: Path, number: int, line: str) -> dict[str, Any]:
    """The 2014 edition has Python literals. `literal_eval` builds plain values and runs nothing."""
    if line.count(",") > MAX_LITERAL_COMMAS:
        raise InputError(f"{path}, line {number}: over {MAX_LITERAL_COMMAS:,} commas. Shorten it.")
    try:
        record = ast.literal_eval(_RELATED.sub("'related': 0", line.strip()))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{path}, line {number}: not a plain Python dictionary. Mend or delete the line.")
    return record


def _plain(value: Any) -> str:
    """Text, or lists of it, without HTML."""
    if not value:
        return ""
    text = value if isinstance(value, str) else " ".join(_strings(value))
    return " ".join(html.unescape(_TAG.sub(" ", text) if "<" in text else text).split())


def _strings(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for entry in value for text in _strings(entry)]
    return [] if value is None else [str(value)]


def _product(record: dict[str, Any]) -> Product:
    title, brand = _plain(record.get("title")), _plain(record.get("brand") or record.get("store"))
    named = map(_plain, _strings(record.get("categories") or record.get("category")))
    categories = tuple(dict.fromkeys(filter(None, named)))
    return Product(
        "" if "getTime" in title else title,  # some titles of 2018 are the page's script
        ", ".join(filter(None, [brand, *categories])),
        _plain([record[name] for name in ("description", "feature", "features") if name in record]),
        brand,
        categories,
        rows.as_text(record.get("price"))[:20],
        _photo(record),
    )


def _photo(record: dict[str, Any]) -> str:
    if isinstance(record.get("imUrl"), str):
        return record["imUrl"]
    pictures = record.get("images") or []
    if isinstance(pictures, dict):  # as the Hugging Face copy has them
        pictures = [pictures]
    large = _strings([picture.get("large") for picture in pictures if isinstance(picture, dict)])
    small = _strings(record.get("imageURL") or record.get("image"))
    found = [*_strings(record.get("imageURLHighRes")), *large]
    return found[0] if found else _THUMBNAIL.sub("", small[0]) if small else ""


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
