"""Reads a pandas DataFrame as the table that it would be in a Parquet file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dataset_converters.errors import InputError
from dataset_converters.tables import arrays, parquet
from dataset_converters.tables.reading import Table, from_batches
from dataset_converters.tables.rows import LIST_MARK, Batch, as_text

_NAME = Path("the DataFrame")  # for messages. Relative paths in its cells start at its parent, the working folder.


def frame_table(frame: pd.DataFrame) -> Table:
    """A named index counts as a column. Rows are numbered from 1."""
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    if frame.empty:
        raise InputError("The DataFrame is empty. It needs named columns and at least one row.")
    names = list(map(as_text, frame.columns))
    columns = [
        parquet.text_column(_NAME, name, _typed(frame.iloc[:, place]), "utf-8") for place, name in enumerate(names)
    ]
    return from_batches(_NAME, [Batch(np.arange(1, len(frame) + 1), names, columns)])


def _typed(values: pd.Series) -> pa.Array:
    try:
        return arrays.whole(values)
    except (pa.ArrowException, OverflowError):  # mixed types, or objects such as paths
        return arrays.whole(values.map(_spelt, na_action="ignore"))


def _spelt(cell: object) -> str:
    return LIST_MARK.join(map(as_text, cell)) if isinstance(cell, list | tuple) else as_text(cell)
