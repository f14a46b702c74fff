"""The usual names of a log's columns, and the cells of ids and of a split."""

import re
from collections.abc import Sequence

import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables.quantities import as_numbers
from dataset_converters.tables.reading import Table

USER = ("user_id", "user", "uid", "customer_id", "customer", "reviewer_id", "client_id", "visitor_id")
ITEM = (
    "item_id",
    "item",
    "iid",
    "product_id",
    "product",
    "article_id",
    "movie_id",
    "parent_asin",
    "asin",
    "sku",
)
TIME = ("timestamp", "time", "datetime", "date", "unix_review_time", "created_at", "order_date", "t_dat")
RATING = ("rating", "overall", "stars")
SPLIT = ("split", "x_label")

PARTS = ["train", "valid", "test"]
_PART_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}


def id_column(table: Table, role: str, usual: Sequence[str], given: str | None) -> str:
    """The column of user or item ids, after checking that every row has a usable one."""
    column = table.find(usual, given)
    if column is None:
        raise InputError(
            f"{table.path} has no {role} column among: {', '.join(table.cells)[:200]}. "
            f"Call it {role}_id, or name it with --{role}-column."
        )
    ids = table.cells[column]
    table.refuse(ids == "", column, f"is empty; give the {role}'s id or delete the row")
    unusable = list(filter(re.compile(r"[\t\n\r]|^\[PAD\]$").search, ids.unique()))
    table.refuse(ids.isin(unusable), column, "cannot be an id; ids have no tab or line break and are not [PAD]")
    return column


def parts(table: Table, column: str) -> pd.Series:
    """`train`, `valid` or `test` for each row."""
    part_of = {name: part for part, names in _PART_NAMES.items() for name in names}
    cells = table.cells[column]
    values = cells.map({cell: part_of.get(cell.lower()) for cell in cells.unique()})
    values = values.where(values.notna(), as_numbers(cells).map(dict(enumerate(_PART_NAMES))))
    table.refuse(values.isna(), column, "is not train, valid or test (or 0, 1, 2)")
    absent = set(_PART_NAMES) - set(values.unique())
    if absent:
        raise InputError(
            f"{table.path}: {column} puts no row in '{min(absent)}'. "
            "Fill all three parts, or delete the column to get a random split."
        )
    return values
