"""Reads the sheets of an xlsx workbook as rows of text."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dataset_converters.errors import InputError, first_line
from dataset_converters.tables import arrays, streams
from dataset_converters.tables.rows import Ragged, as_text

Rows = Iterator[tuple[int, list[str]]]  # each with its number in the sheet

_BLOCK_ROWS = 8192


def sheets(path: Path) -> Iterator[Rows]:
    import openpyxl

    with streams.open_bytes(path) as stream:
        file = streams.seekable(stream)
        with streams.open_zip(path, file):
            try:
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            except Exception as error:  # a damaged workbook fails in any of its parts
                raise InputError(f"{path} is not an xlsx workbook ({first_line(error)}). Save it again.") from None
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # the stated size is often wrong
                yield _sheet_rows(path, sheet)


def _sheet_rows(path: Path, sheet: Any) -> Rows:
    try:
        yield from ((number, list(map(_shown, row))) for number, row in enumerate(sheet.iter_rows(), 1) if row)
    except (SyntaxError, ValueError, IndexError) as error:
        raise InputError(f"{path}, sheet '{sheet.title}' is damaged ({first_line(error)}). Save it again.") from None


def _shown(cell: Any) -> str:
    """A spreadsheet holds the id 007 as the number 7 in the format 000."""
    text = as_text(cell.value)
    padded = cell.data_type == "n" and text.isdecimal() and not cell.number_format.strip("0")
    return text.zfill(len(cell.number_format)) if padded else text


def blocks(rows: Rows) -> Iterator[Ragged]:
    while block := list(islice(rows, _BLOCK_ROWS)):
        numbers, cells = zip(*block, strict=True)
        yield Ragged.of(np.array(numbers), pa.array(cells, pa.large_list(arrays.TEXT)))
