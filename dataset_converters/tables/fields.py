"""Reads the columns of an items or users table as fields: numbers, lists or categories."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.account import Account
from dataset_converters.tables import quantities
from dataset_converters.tables.kernels import changed_where, distinct, matches, series, strings
from dataset_converters.tables.reading import plain_name

# Names that RecBole gives to the fields of interactions; an item or user field cannot share one.
RESERVED = ("user_id", "item_id", "rating", "timestamp", "quantity", "label")
MAX_STRAY_SHARE = 0.1  # of a numeric column's filled cells


def field_name(column: str) -> str:
    return re.sub(r"\W+", "_", column.lower()).strip("_") or "unnamed"


def fields_of(
    cells: pd.DataFrame, role: str, taken: Sequence[str], lists: Sequence[str], account: Account
) -> pd.DataFrame:
    """The columns under names that RecBole accepts. Those in `lists` are parted at commas and semicolons too."""
    fields = {}
    for column, values in cells.items():
        name = field_name(column)
        marks = r"[|,;]" if plain_name(column) in map(plain_name, lists) else r"\|"
        spellings, codes = distinct(strings(values))
        if matches(spellings, marks).any():
            field = _lists(spellings, marks)[codes]
        elif (numbers := _numbers(column, spellings, codes, account)) is not None:
            field = numbers[codes]
        else:
            spaced = matches(spellings, r"[\s\pZ]{2}|[^\S ]|[^\PZ ]|\v")
            field = series(changed_where(spellings, spaced, _one_line).take(codes), cells.index).array
        fields[f"{role}_{name}" if name in (*RESERVED, *taken) else name] = field
    return pd.DataFrame(fields, index=cells.index)


def _lists(spellings: pa.Array, marks: str) -> np.ndarray:
    parts = pc.split_pattern_regex(spellings, rf"\s*{marks}\s*").to_pylist()
    return np.fromiter((tuple(filter(None, values)) for values in parts), object, len(parts))


def _one_line(spellings: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(spellings, r"[\s\pZ\v]+", " ")


def _numbers(column: str, spellings: pa.Array, codes: np.ndarray, account: Account) -> np.ndarray | None:
    """The number of each spelling, if the column holds quantities. Codes such as `007` are none."""
    name = plain_name(column)
    if name == "itemgroupid" or matches(spellings, r"^0\d").any():
        return None
    values, unclear = quantities.read_spellings(spellings)
    values[np.isinf(values)] = np.nan
    counts, read = np.bincount(codes), ~np.isnan(values)
    stray = ~read & ~unclear & ~quantities.blank(series(spellings, pd.RangeIndex(len(spellings)))).to_numpy()
    n_read, n_stray = counts[read].sum(), counts[stray].sum()
    few = "price" in name or n_stray <= max(1, MAX_STRAY_SHARE * (n_read + n_stray))
    if n_read <= n_stray or not few:
        return None
    for unread, cause in ((stray, "are no number"), (unclear, "may have a decimal comma or a thousands separator")):
        if unread.any():
            example = spellings.filter(unread)[0].as_py()[:40]
            account.drop(f"cells of {column} that {cause}, such as {example!r}, read as missing", counts[unread].sum())
    return values
