"""Reads cells as numbers, as people write them."""

import re
import unicodedata

import numpy as np
import pandas as pd

from dataset_converters.tables.reading import Table

NO_VALUE = ("", "na", "n/a", "#n/a", "#div/0!", "#value!", "#ref!", "nan", "null", "none", "-")


def blank(cells: pd.Series) -> pd.Series:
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
    filled = cells[~blank(cells)]
    return len(filled) > 0 and as_numbers(filled).notna().all() and not filled.str.match(r"0\d").any()


def numbers(table: Table, column: str) -> pd.Series:
    values = as_numbers(table.cells[column])
    table.refuse(~blank(table.cells[column][values.isna()]), column, "is not a number such as 4 or 4.5")
    return values
