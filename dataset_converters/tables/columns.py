"""What the cells of a column mean: ids, numbers, times and the parts of a split."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError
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
IMAGE = (
    *("image", "image_path", "image_file", "photo", "picture", "img", "poster"),
    *("image_url", "image_link", "image_src", "img_url", "im_url", "photo_url", "picture_url", "poster_url", "images"),
)
VIDEO = ("video", "video_path", "video_file", "clip")
TEXT = ("title", "name", "product_name", "description", "text", "keywords", "summary", "plot")

PARTS = ["train", "valid", "test"]
NO_VALUE = ("", "na", "n/a", "#n/a", "#div/0!", "#value!", "#ref!", "nan", "null", "none", "-")
_DAYS = (
    *(spelling.replace("/", mark) for spelling in ("%d/%m/%Y", "%m/%d/%Y") for mark in "/-"),
    *("%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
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


def _blank(cells: pd.Series) -> pd.Series:
    return cells.isin([value for value in cells.unique() if len(value) < 8 and value.lower() in NO_VALUE])


def as_numbers(cells: pd.Series) -> pd.Series:
    """NaN where a cell is no number. `4,5` and `$1,299.50` are numbers; `1,234`, with two readings, is not."""
    codes, spellings = pd.factorize(cells)
    distinct = pd.Series(spellings, dtype=object)
    values = pd.to_numeric(distinct, errors="coerce").astype(float)
    values[values.isna()] = [_spelt_number(cell) for cell in distinct[values.isna()]]
    return pd.Series(values.replace([np.inf, -np.inf], np.nan).to_numpy()[codes], index=cells.index)


def _spelt_number(cell: str) -> float:
    text = unicodedata.normalize("NFKC", cell).strip(" $€£¥")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        return np.nan
    for groups, point in ((",", "."), (".", ","), (" ", "."), (" ", ","), ("'", ".")):
        if re.fullmatch(rf"[-+]?(\d+|\d{{1,3}}([{groups}]\d{{3}})+)([{point}]\d+)?", text):
            return float(text.replace(groups, "").replace(point, "."))
    return np.nan


def is_numeric(cells: pd.Series) -> bool:
    """Whether all that is filled in are quantities; codes such as `007` are not."""
    filled = cells[~_blank(cells)]
    return len(filled) > 0 and as_numbers(filled).notna().all() and not filled.str.match(r"0\d").any()


def numbers(table: Table, column: str) -> pd.Series:
    values = as_numbers(table.cells[column])
    table.refuse(~_blank(table.cells[column][values.isna()]), column, "is not a number such as 4 or 4.5")
    return values


def times(table: Table, column: str, date_format: str | None) -> pd.Series:
    """Numbers as they are, and dates as seconds since 1970."""
    cells = table.cells[column]
    first = next((cell for cell in cells if cell.lower() not in NO_VALUE), "0")
    if date_format is None and as_numbers(pd.Series([first])).notna().all():
        return numbers(table, column)
    filled = cells[~_blank(cells)]
    spellings = [date_format] if date_format else _spellings_of(first)
    readings = [pd.to_datetime(filled, format=spelling, utc=True, errors="coerce") for spelling in spellings]
    readings = readings or [pd.to_datetime(filled.map(_iso_date), utc=True, errors="coerce")]
    dates = max(readings, key=pd.Series.count)
    table.refuse(dates.isna(), column, "is not a date like the others; mend it, or give --date-format")
    for other in readings:
        if other.notna().all():
            cause = "may have the day or the month first; give --date-format, such as %d/%m/%Y"
            table.refuse(other != dates, column, cause)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().reindex(cells.index)


def _spellings_of(example: str) -> list[str]:
    fitting = []
    for day, clock in product(_DAYS, _CLOCKS):
        for spelling in (day + clock, day.replace("%Y", "%y") + clock):
            with suppress(ValueError):
                datetime.strptime(example, spelling)
                fitting.append(spelling)
    return fitting


def _iso_date(cell: str) -> datetime | None:
    try:
        return datetime.fromisoformat(cell.removesuffix(" UTC"))
    except ValueError:
        return None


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
