"""Searches and changes a whole column of cells at once, with Arrow's kernels."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.tables.arrays import TEXT, mask_of, to_pandas

Strings: TypeAlias = pa.Array | pa.ChunkedArray


def strings(cells: pd.Series | pd.Index) -> Strings:
    return pa.array(cells).cast(TEXT)


def series(values: Strings, index: pd.Index) -> pd.Series:
    return pd.Series(to_pandas(values.chunks if isinstance(values, pa.ChunkedArray) else [values]), index)


def filled(cells: pd.Series) -> np.ndarray:
    return (cells != "").to_numpy(bool)


def matches(values: Strings, pattern: str) -> np.ndarray:
    return mask_of(pc.match_substring_regex(values, pattern))


def positions(values: Strings, among: Strings) -> np.ndarray:
    """Where each value first stands in `among`, or -1."""
    return np.asarray(pc.index_in(values, among).fill_null(-1))


def distinct(values: Strings) -> tuple[pa.Array, np.ndarray]:
    """The distinct values, and each cell's position among them."""
    encoded = _whole(pc.dictionary_encode(values))
    return encoded.dictionary, np.asarray(encoded.indices)


def changed_where(values: Strings, chosen: np.ndarray, change: Callable[[pa.Array], pa.Array]) -> Strings:
    """`change` sees only the chosen cells, so a column that needs none costs nothing."""
    if not chosen.any():
        return values
    values = _whole(values)
    return pc.replace_with_mask(values, chosen, change(values.filter(chosen)))


def _whole(values: Strings) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
