"""The usual names of a log's columns, and the cells of ids and of a split."""

from itertools import chain

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables.reading import Table

# The usual names, in ranks. A column of an earlier rank is taken before one of a later rank.
USER_RANKS = (
    ("user_id",),
    ("uid", "customer_id", "reviewer_id", "client_id", "member_id", "buyer_id", "customer_user_id"),
    ("visitor_id", "customer_user"),
    ("user", "customer", "client"),
    ("email", "customer_email", "billing_email", "email_billing"),
)
ITEM_RANKS = (
    ("item_id",),
    ("iid", "product_id", "article_id", "movie_id", "parent_asin", "item_product_id"),
    ("asin", "sku", "stock_code", "product_code", "item_code", "isbn", "lineitem_sku", "item_sku", "handle"),
    ("item", "product", "lineitem_name"),
)
USER, ITEM = (tuple(chain(*ranks)) for ranks in (USER_RANKS, ITEM_RANKS))
TIME = (
    *("timestamp", "datetime", "unix_review_time", "event_time", "event_timestamp", "ts", "time", "date", "t_dat"),
    *("order_date", "invoice_date", "purchase_date", "transaction_date", "created_at", "date_created"),
)
RATING = ("rating", "overall", "stars", "book_rating", "star_rating")
QUANTITY = ("quantity", "qty", "lineitem_quantity", "item_quantity", "quantity_refund", "quantity_ordered")
SPLIT = ("split", "x_label")

PARTS = ["train", "valid", "test"]
_PART_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test", "testing"),
}


def no_id_column(table: Table, role: str) -> InputError:
    return InputError(
        f"{table.path} has no {role} column among: {', '.join(table.cells)[:200]}. "
        f"Call it {role}_id, or name it with --{role}-column."
    )


def checked_ids(table: Table, column: str, role: str) -> pd.Series:
    """The column's ids in their plain spelling, as categories."""
    values = coded_ids(table.cells[column])
    check_ids(table, column, role, values)
    return values


def check_ids(table: Table, column: str, role: str, values: pd.Series) -> None:
    distinct = values.cat.categories.to_series()
    for pattern, cause in (
        (r"^$", f"is empty; give the {role}'s id or delete the row"),
        (r"[\t\n\r]|^\[PAD\]$", "cannot be an id; ids have no tab or line break and are not [PAD]"),
        (r"^\d\.\d+E\+\d\d$", "is an id that a spreadsheet has rounded; export it again, as text"),
    ):
        if len(bad := distinct[distinct.str.contains(pattern)]):
            table.refuse(values.isin(bad), column, cause)


def coded_ids(cells: pd.Series) -> pd.Series:
    """`17.0` is the id `17` after a program read it as a number, unless other ids have true decimals."""
    codes, distinct = pd.factorize(cells)
    distinct = pd.Series(distinct, dtype="string[pyarrow]")
    decimals = distinct[distinct.str.contains(".", regex=False)]
    decimals = decimals[decimals.str.contains(r"^-?\d+\.\d+$")]
    if len(decimals) and decimals.str.contains(r"\.0+$").all():
        merged, distinct = pd.factorize(distinct.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True))
        codes = merged[codes]
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(distinct)), cells.index)


def ids(cells: pd.Series) -> pd.Series:
    """The ids in their plain spelling."""
    return coded_ids(cells).astype(cells.dtype)


def parts(table: Table, column: str) -> pd.Series:
    """`train`, `valid` or `test` for each row."""
    number_of = {name: number for number, names in enumerate(_PART_NAMES.values()) for name in (*names, str(number))}
    cells = coded_ids(table.cells[column])
    numbers = np.array([number_of.get(cell.lower(), -1) for cell in cells.cat.categories])[cells.cat.codes]
    values = pd.Series(pd.Categorical.from_codes(numbers, PARTS), cells.index)
    table.refuse(values.isna(), column, "is not train, valid or test (or 0, 1, 2)")
    for part in ("train", "test"):
        if not (values == part).any():
            raise InputError(f"{table.path}: {column} puts no row in '{part}'. Mend it, or choose a --split.")
    return values
