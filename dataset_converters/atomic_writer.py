"""Writes a table as one of RecBole's atomic files, by column."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.tables import arrays

_BLOCK_ROWS = 2**18


def write_atomic(table: pd.DataFrame, path: Path) -> None:
    """Floats become `float` fields at full precision, tuples or Arrow lists `token_seq`, and the rest `token`."""
    kinds, columns = zip(*(_field(values) for _, values in table.items()), strict=True)
    with path.open("wb") as stream:
        stream.write(("\t".join(f"{name}:{kind}" for name, kind in zip(table, kinds, strict=True)) + "\n").encode())
        for start in range(0, len(table), _BLOCK_ROWS):
            parts = [part for column in columns for part in (column(slice(start, start + _BLOCK_ROWS)), "\t")]
            stream.write(arrays.bytes_of(arrays.concatenated(*parts[:-1], "\n")))


def _field(values: pd.Series) -> tuple[str, Callable[[slice], pa.Array]]:
    """The field's type, and what gives the cells of some rows."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        kind, cells = _field(values.cat.categories.to_series())
        distinct, codes = cells(slice(None)), values.cat.codes.to_numpy()
        return kind, lambda rows: arrays.picked(distinct, codes[rows])
    if values.dtype.kind == "f":
        return "float", lambda rows: arrays.spelt_numbers(arrays.whole(values.iloc[rows])).fill_null("")
    first = values.iloc[values.notna().to_numpy().argmax()] if len(values) else ""
    if isinstance(first, tuple | list):
        return "token_seq", lambda rows: _quoted(_token_sequences(values.iloc[rows]))
    return "token", lambda rows: _quoted(arrays.from_pandas(values.iloc[rows]))


def _token_sequences(values: pd.Series) -> pa.Array:
    """RecBole parts a field's values with spaces."""
    lists = arrays.whole(values).cast(pa.large_list(arrays.TEXT))
    offsets = np.append(0, lists.value_lengths().fill_null(0).to_numpy().cumsum())
    return arrays.joined(arrays.single_spaced(lists.flatten(), "_"), offsets, " ")


def _quoted(cells: pa.Array) -> pa.Array:
    """RecBole reads atomic files with CSV's quoting."""
    data = arrays.bytes_of(cells).to_pybytes()
    if not any(byte in data for byte in b'"\t\n\r'):
        return cells
    quoted = arrays.concatenated('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(cells, '["\t\n\r]'), quoted, cells)
