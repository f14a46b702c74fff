"""What the readers of all formats share: a batch of rows, its limits, and the text of a typed cell."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.errors import InputError
from dataset_converters.tables import arrays

MAX_CELLS = 1_000_000_000
MAX_COLUMNS = 10_000
LIST_MARK = " | "


class Batch(NamedTuple):
    """Some rows of a table, as columns of trimmed text. A later batch may add columns."""

    lines: np.ndarray  # on which each row starts, or its number in the sheet
    names: Sequence[str]
    columns: Sequence[pa.Array]


class Ragged(NamedTuple):
    """Rows of any width. Row r has the trimmed cells from `offsets[r]` to `offsets[r + 1]`."""

    lines: np.ndarray
    cells: pa.Array
    offsets: np.ndarray

    @classmethod
    def of(cls, lines: np.ndarray, rows: pa.Array) -> "Ragged":
        return cls(lines, pc.utf8_trim_whitespace(rows.values), rows.offsets.to_numpy())


def under_header(path: Path, blocks: Iterable[Ragged], header: Sequence[str] | None = None) -> Iterator[Batch]:
    """The first row is the header, unless one is given. A short row is filled with empty cells."""
    count = 0
    for lines, cells, offsets in blocks:
        if header is None:
            header, lines, offsets = cells[: offsets[1]].to_pylist(), lines[1:], offsets[1:]
        starts, widths, count = offsets[:-1], np.diff(offsets), count + len(lines)
        check_size(path, count, len(header))
        if (widths > len(header)).any():
            before = np.append(0, arrays.filled(cells).cumsum())
            overfull = before[offsets[1:]] > before[starts + np.minimum(widths, len(header))]
            if overfull.any():
                row = overfull.argmax()
                raise InputError(
                    f"{path}, line {lines[row]}: {widths[row]} cells under a header of {len(header)}. "
                    "Put quotes around text that holds the separator."
                )
        places = (np.where(widths > place, starts + place, -1) for place in range(len(header)))
        yield Batch(lines, header, [arrays.picked(cells, each) for each in places])


def check_size(path: Path, n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"{path} has over {MAX_COLUMNS:,} columns. Leave some out.")
    if n_rows * n_columns > MAX_CELLS:
        raise InputError(f"{path} has over {MAX_CELLS:,} cells. Leave out rows or columns.")


def as_text(value: Any) -> str:
    """A typed cell as a person would have written it."""
    if isinstance(value, str):
        # Spreadsheets on Windows break lines in their own way.
        return value.replace("\r\n", "\n").strip()
    if value is None or value != value:
        return ""
    if isinstance(value, date):
        return value.isoformat()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
