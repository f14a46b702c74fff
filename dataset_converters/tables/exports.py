"""Shops' own exports, where one product spans several rows, as one row for each item."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.account import Account
from dataset_converters.tables import columns
from dataset_converters.tables.arrays import TEXT, concatenated, literal, picked
from dataset_converters.tables.kernels import (
    Strings,
    changed_where,
    distinct,
    filled,
    matches,
    positions,
    series,
    strings,
)
from dataset_converters.tables.reading import Table, plain_name
from dataset_converters.tables.rows import LIST_MARK

MERGED = "rows of variants merged into their product"
# Shopify's orders name a variant so, which is all there is to match in a shop without SKUs.
LINE_ITEM = "Lineitem name"


class Export:
    """A table with one row for each item or user. Subclasses know a platform's layout."""

    # The plain names of columns that say nothing about what the item is.
    bookkeeping = re.compile(r"(?!)")

    def __init__(self, table: Table) -> None:
        self.table = table

    def ids(self, column: str) -> pd.Series:
        """The id that each row has, if `column` is the id column."""
        return _plain_ids(self.table.cells[column])

    def items(self, key: str, active: Strings | None, account: Account) -> pd.DataFrame:
        """The rows that are items. `active` has the log's ids, which show if it names products or variants."""
        return self.table.cells.assign(**{key: self.ids(key)})

    def _named(self, pattern: str) -> list[str]:
        return [column for column in self.table.cells if re.fullmatch(pattern, plain_name(column))]


class Shopify(Export):
    """A product's rows share a handle. The first describes the product; each may hold a variant and a photo."""

    bookkeeping = re.compile(
        r"option\d(name|linkedto)|(variant)?(grams|inventory.*|fulfillmentservice|requiresshipping|taxable|taxcode"
        r"|weight.*|compareatprice.*|barcodes?)|variantimage(url)?|image(position|alttext)|seo.*|googleshopping.*"
        r"|costperitem|chargetax|continueselling.*|unitprice.*|included.*|lineitemname"
    )
    _OF_VARIANT = r"variant.*|option\dvalue|sku|barcode|price.*|compareatprice.*|costperitem|weightvalue.*"

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.handle, self.title = self._named("(url)?handle")[0], table.column("title")
        self.options = self._named(r"option\dvalue")

    def with_line_items(self) -> "Shopify":
        cells = self.table.cells
        if self.table.find([LINE_ITEM]):
            return self
        titles = strings(_first_filled(cells[self.title], self._products()))
        options = strings(pd.Series("", cells.index))
        for column in self.options:
            options = _joined(options, " / ", strings(self._option(column)))
        names = series(_joined(titles, " - ", options), cells.index).where(self._variants(), "")
        return Shopify(Table(self.table.path, cells.assign(**{LINE_ITEM: names})))

    def ids(self, column: str) -> pd.Series:
        return _unquoted_ids(self.table.cells[column])

    def items(self, key: str, active: Strings | None, account: Account) -> pd.DataFrame:
        self.table.refuse(self.table.cells[self.handle] == "", self.handle, "is empty; give the product's handle")
        cells, products, variants = super().items(key, active, account), self._products(), self._variants()
        titled = np.bincount(products, filled(self.table.cells[self.title]))[products] > 0
        if titled.any():
            cause = "has no row with a title; spell the handle alike in all rows of a product"
            self.table.refuse(pd.Series(~titled, cells.index), self.handle, cause)
        own = [*self._named(self._OF_VARIANT), self.table.column(LINE_ITEM)]
        for column in cells.columns.difference(own):
            cells[column] = _first_filled(cells[column], products)
        for column in self.options:
            cells[column] = self._option(column)
        for column in self._named("tags"):
            cells[column] = _listed(cells[column])
        account.drop("rows that only add a photo to a product", (~variants).sum())
        cells, products = cells[variants], products[variants]
        if key not in own:
            return _merged(cells, products, self.options, account)
        photos, variant_photos = self._named("imagesrc|productimageurl"), self._named("variantimage(url)?")
        for shared, specific in zip(photos, variant_photos, strict=False):
            cells = cells.assign(**{shared: cells[specific].where(cells[specific] != "", cells[shared])})
        # Some shops give all sizes of a product one SKU.
        ids = distinct(strings(cells[key]))[1].astype(np.int64)
        groups = pd.factorize(np.where(filled(cells[key]), products * len(ids) + ids, -1 - np.arange(len(ids))))[0]
        alone = np.bincount(groups)[groups] == 1
        cells = cells.assign(**{self.title: cells[own[-1]].where(alone, cells[self.title])})
        return _merged(cells, groups, self.options, account)

    def _products(self) -> np.ndarray:
        return distinct(strings(self.table.cells[self.handle]))[1].astype(np.int64)

    def _variants(self) -> np.ndarray:
        stated = [filled(self.table.cells[column]) for column in self._named(self._OF_VARIANT)]
        return np.logical_or.reduce([~pd.Series(self._products()).duplicated().to_numpy(), *stated])

    def _option(self, column: str) -> pd.Series:
        return self.table.cells[column].where(self.table.cells[column] != "Default Title", "")


class ShopifyCustomers(Export):
    # The totals count the orders that a model is tested on.
    bookkeeping = re.compile(
        r"(first|last)name|email|total(spent|orders)|note|(defaultaddress)?(company|address\d|phone)"
    )

    def ids(self, column: str) -> pd.Series:
        return _unquoted_ids(self.table.cells[column])


class WooCommerce(Export):
    """A variation names its product under Parent, by SKU or as `id:44`, and leaves empty what they share."""

    bookkeeping = re.compile(
        r"isfeatured|datesale.*|tax.*|stock|lowstockamount|backordersallowed|soldindividually|allowcustomerreviews"
        r"|purchasenote|shippingclass|download.*|parent|groupedproducts|upsells|crosssells|externalurl|buttontext"
        r"|position|attribute\d+(name|visible|global|default)|meta.*|gtinupceanorisbn"
    )

    def items(self, key: str, active: Strings | None, account: Account) -> pd.DataFrame:
        cells, parents = super().items(key, active, account), self._parents()
        variation = parents >= 0
        orphans = filled(cells[self.table.column("parent")]) & ~variation
        account.drop("parents that variations name and the items table lacks", orphans.sum())
        products = np.where(variation, parents, np.arange(len(cells)))
        for column in cells.columns.difference([key, *self._named("id|sku|gtin.*")]):
            if plain_name(column) == "regularprice":
                fallback = _first_filled(cells[column], products)
            else:
                fallback = series(strings(cells[column]).take(products), cells.index)
            cells[column] = cells[column].where(filled(cells[column]), fallback)
        for column in self._named(r"categories|tags|brands|type|attribute\d+values"):
            cells[column] = _listed(cells[column])
        for column in self._named("(short)?description"):
            # The export spells a line break as a backslash and an n.
            text = pc.replace_substring_regex(strings(cells[column]), r"(^|[^\\])(\\n)+", "\\1\n")
            cells[column] = series(pc.replace_substring(text, "\\\\n", "\\n"), cells.index)
        usable = variation & filled(cells[key])
        named = np.zeros(len(cells), bool) if active is None else positions(strings(cells[key]), active) >= 0
        variable, variation_named = (np.bincount(products, rows, len(cells)) > 0 for rows in (usable, usable & named))
        # A product that nobody bought is treated like most others. Orders give a variation's SKU, but a product's ID.
        lead = variation_named.sum() - (variable & named).sum()
        as_most = lead > 0 if lead else plain_name(key) == "sku"
        by_variation = variable & (variation_named | (~named & as_most))
        kept = np.where(variation, by_variation[products], named | ~by_variation)
        account.drop(MERGED, (variation & ~kept).sum())
        account.drop("rows of products whose variants are the items", (~variation & ~kept).sum())
        return cells[kept]

    def _parents(self) -> np.ndarray:
        """The position of each row's product, or -1."""
        cells = self.table.cells[self.table.column("parent")]
        wanted, parents = strings(columns.ids(cells)), np.full(len(cells), -1)
        for column in self._named("id|sku"):
            names = concatenated("id:" if plain_name(column) == "id" else "", strings(self.ids(column)))
            parents = np.maximum(parents, positions(wanted, names))
        return np.where(filled(cells), parents, -1)


class MerchantFeed(Export):
    """Each row is whole. Variants share an item_group_id, and a product without variants has none."""

    bookkeeping = re.compile(
        r"gtin|mpn|identifierexists|.*date|shipping.*|tax.*|.*destination|adsredirect|costofgoodssold|(?!image).*link"
    )

    def ids(self, column: str) -> pd.Series:
        ids = super().ids(column)
        return ids.where(ids != "", super().ids(self.table.column("id"))) if _is_group(column) else ids

    def items(self, key: str, active: Strings | None, account: Account) -> pd.DataFrame:
        cells = super().items(key, active, account)
        if not _is_group(key):
            return cells
        products = distinct(strings(cells[key]))[1]
        items = _merged(cells, products, self._named("colou?r|size|material|pattern"), account)
        titles = {column: _shared_words(cells[column], products) for column in self._named("title")}
        return items.assign(**{column: series(values, items.index) for column, values in titles.items()})


def export_of(table: Table) -> Export:
    """The layout that the table's header shows."""
    if table.find(["handle", "url_handle"]) and table.find(["title"]):
        if table.find(["body_html", "option1_value", "variant_sku", "variant_price", "image_src"]):
            return Shopify(table).with_line_items()
    elif table.find(["accepts_email_marketing"]) and table.find(["total_spent"]):
        return ShopifyCustomers(table)
    elif table.find(["parent"]) and table.find(["id", "sku"]):
        kind = table.find(["type"])
        if table.find(["regular_price"]) or (kind and matches(strings(table.cells[kind]), "^variation").any()):
            return WooCommerce(table)
    elif table.find(["id"]) and table.find(["item_group_id", "availability"]) and table.find(["image_link", "link"]):
        return MerchantFeed(table)
    return Export(table)


def _is_group(column: str) -> bool:
    return plain_name(column) == "itemgroupid"


def _plain_ids(cells: pd.Series) -> pd.Series:
    # Several columns are tried as ids, and most have no `17.0`, which is quicker to see than to mend.
    return columns.ids(cells) if matches(strings(cells), r"\.0+$").any() else cells


def _unquoted_ids(cells: pd.Series) -> pd.Series:
    """Shopify puts an apostrophe before digits, so that spreadsheets keep them as text."""
    return _plain_ids(series(pc.replace_substring_regex(strings(cells), r"^'(\d+)$", r"\1"), cells.index))


def _first_filled(cells: pd.Series, groups: np.ndarray) -> pd.Series:
    """For each row, the first cell of its group that is not empty."""
    rows = np.flatnonzero(filled(cells))
    filled_groups, firsts = np.unique(groups[rows], return_index=True)
    source = np.full(len(cells), -1)
    source[filled_groups] = rows[firsts]
    return series(picked(strings(cells), source[groups]), cells.index)


def _joined(left: Strings, mark: str, right: Strings) -> Strings:
    both = concatenated(left, mark, right)
    return pc.if_else(pc.equal(right, ""), left, pc.if_else(pc.equal(left, ""), right, both))


def _listed(cells: pd.Series) -> pd.Series:
    """Values parted by commas, as a list. A backslash keeps a comma within a value."""
    parted = pc.replace_substring_regex(strings(cells), r"([^\\]),\s*", rf"\1{LIST_MARK}")
    return series(pc.replace_substring(parted, "\\,", ","), cells.index)


def _merged(cells: pd.DataFrame, groups: np.ndarray, options: Sequence[str], account: Account) -> pd.DataFrame:
    """Each group's first row, with all the values that its rows have in the columns `options`."""
    first = ~pd.Series(groups).duplicated().to_numpy()
    account.drop(MERGED, (~first).sum())
    items = cells[first].copy()
    for column in options:
        lists = _values_by_group(cells[column], groups).take(groups[first])
        items[column] = series(pc.binary_join(lists, literal(LIST_MARK)), items.index)
    return items


def _values_by_group(cells: pd.Series, groups: np.ndarray) -> pa.Array:
    """A list of its distinct filled cells for each group, by the group's number."""
    values, codes = distinct(strings(cells))
    pairs = pd.DataFrame({"group": groups, "code": codes})[filled(cells)].drop_duplicates()
    pairs = pairs.sort_values("group", kind="stable")
    offsets = np.searchsorted(pairs["group"], np.arange(groups.max(initial=-1) + 2))
    return pa.LargeListArray.from_arrays(offsets, values.take(pairs["code"].to_numpy()))


def _shared_words(titles: pd.Series, groups: np.ndarray) -> Strings:
    """For each group, the words that all its titles have: `Tee - Red` and `Tee - Blue` are variants of `Tee`."""

    def shared(spellings: list[str]) -> str:
        words = [re.findall(r"[^\s,/()]+", spelling) for spelling in spellings]
        everywhere = set.intersection(*map(set, words)) - {"-", "|", "\N{EN DASH}"}
        return " ".join(word for word in words[0] if word in everywhere) or spellings[0]

    lists = _values_by_group(titles, groups)
    several = np.asarray(pc.list_value_length(lists)) > 1
    merged = pa.array(map(shared, lists.filter(several).to_pylist()), TEXT)
    return changed_where(pc.binary_join(lists, literal(" ")), several, lambda _: merged)
