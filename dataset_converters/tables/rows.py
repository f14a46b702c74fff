"""Turns each kind of table file into rows of text. A row comes with its line, or its number in the sheet."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from sys import intern
from typing import IO, Any

from dataset_converters.errors import InputError, first_line
from dataset_converters.tables import streams

Rows = Iterator[tuple[int, Sequence[str]]]

MAX_CELL_CHARACTERS = 10_000_000
MAX_CELLS = 1_000_000_000
LIST_MARK = " | "
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def as_text(value: Any) -> str:
    """A typed cell as a person would have written it. A list's entries are parted by bars."""
    if isinstance(value, str):
        # Spreadsheets on Windows break lines in their own way.
        return intern(value.replace("\r\n", "\n").strip())
    if isinstance(value, list | tuple):
        return LIST_MARK.join(filter(None, map(as_text, value)))
    if isinstance(value, dict):
        return as_text([f"{name}: {as_text(entry)}" for name, entry in value.items()])
    if value is None or value != value:
        return ""
    if isinstance(value, date):
        return value.isoformat()
    return intern(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def delimited(path: Path, separator: str, encoding: str, header_line: int = 1) -> Rows:
    def text() -> Iterator[str]:
        return islice(streams.lines(path, encoding), header_line - 1, None)

    # Tab-separated files are often written without quoting, so a quote that opens a title must not
    # swallow the rows below. That reading is safe when every line has the same number of cells.
    shapes = {(line.count("\t"), '"' in line) for line in text() if line != "\n"} if separator == "\t" else set()
    literal = len({tabs for tabs, _ in shapes}) == 1 and any(quoted for _, quoted in shapes)
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    reader = csv.reader(
        text(),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=separator != "\t",
        strict=True,
    )
    line, clean = header_line, _unquote if literal else str.strip
    try:
        for row in reader:
            if row and row != ["```"]:  # a pasted table may end with its code fence
                yield line, list(map(intern, map(clean, row)))  # an id that recurs is held once
            line = header_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. Close the quote, and double any quote inside quoted text."
        ) from None


def _unquote(cell: str) -> str:
    return (cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell).strip()


# Numbers stay as they are written, because they may be ids.
_JSON = json.JSONDecoder(parse_int=str, parse_float=lambda number: number.removesuffix(".0"), strict=False)


def json_object(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        record = _JSON.decode(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
    else:
        if isinstance(record, dict):
            return record
        cause = "it holds another kind of value"
    raise InputError(f"{path}, line {number}: not a JSON object ({cause}). Write one whole object a line.")


def json_lines(path: Path, encoding: str) -> Rows:
    """The header is every key that any line has."""
    place: dict[str, int] = {}
    rows: list[tuple[int, Sequence[str]]] = []
    for number, line in enumerate(streams.lines(path, encoding), 1):
        if not line.isspace():
            record = json_object(path, number, line)
            for name in record:
                place.setdefault(name, len(place))
            check_size(path, len(rows), len(place))
            rows.append((number, tuple(as_text(record.get(name)) for name in place)))
    yield 0, list(map(as_text, place))
    rows.reverse()
    while rows:
        yield rows.pop()


def parquet(path: Path, encoding: str) -> Rows:
    import pyarrow.parquet

    try:
        with streams.open_bytes(path) as stream:
            file = pyarrow.parquet.ParquetFile(_seekable(stream))
            check_size(path, file.metadata.num_rows, file.metadata.num_columns)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            streams.check_unpacked(path, sum(group.total_byte_size for group in groups), path.stat().st_size)
            # pandas stores row labels under such a name.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            yield 0, list(map(as_text, names))
            batches = file.iter_batches(8192, columns=names)
            columns = (
                [_column_text(path, batch, place, encoding) for place in range(batch.num_columns)] for batch in batches
            )
            yield from enumerate((row for batch in columns for row in zip(*batch, strict=True)), 1)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file ({first_line(error)}). Save it again.") from None


def _column_text(path: Path, batch: Any, place: int, encoding: str) -> list[str]:
    """Hive, Impala and others store text as `binary`, also inside lists and structs."""
    column = batch.column(place)
    try:
        values = column.to_pylist()
        return list(map(as_text, _decoded(values, encoding) if "binary" in str(column.type) else values))
    except UnicodeError:
        raise InputError(
            f"{path}: the column '{batch.schema.names[place]}' holds bytes that are not text in {encoding}. "
            "Give --encoding, write the column as text (ids in hexadecimal, for example), or leave it out."
        ) from None
    except LookupError:
        raise streams.unknown_encoding(encoding) from None


def _decoded(value: Any, encoding: str) -> Any:
    if isinstance(value, list | tuple):
        return [_decoded(entry, encoding) for entry in value]
    if isinstance(value, dict):
        return {name: _decoded(entry, encoding) for name, entry in value.items()}
    return value.decode(encoding) if isinstance(value, bytes) else value


def sheets(path: Path) -> Iterator[Rows]:
    import openpyxl

    with streams.open_bytes(path) as stream:
        file = _seekable(stream)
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


def _seekable(stream: IO[bytes]) -> IO[bytes]:
    return stream if stream.seekable() else io.BytesIO(stream.read())


def check_size(path: Path, n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS:
        raise InputError(f"{path} has over {MAX_CELLS:,} cells. Leave out rows or columns.")
