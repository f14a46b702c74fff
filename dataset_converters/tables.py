"""Reads delimited text, as people and spreadsheets save it, into cells of text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from dataset_converters.errors import InputError, nearest

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 50
MAX_CELL_CHARACTERS = 10_000_000
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def plain_name(name: str) -> str:
    """`User ID`, `userID` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Cells as text without surrounding space, indexed by the line on which each row starts."""

    path: Path
    cells: pd.DataFrame

    def find(self, usual: Sequence[str], given: str | None = None) -> str | None:
        """The column that the user named, or else the first with one of the usual names."""
        if given is not None:
            return self.column(given)
        columns = {plain_name(column): column for column in self.cells}
        return next((columns[name] for name in map(plain_name, usual) if name in columns), None)

    def column(self, name: str) -> str:
        found = self.find([name])
        if found is None:
            hint = nearest(name, self.cells, f"It has: {', '.join(self.cells)}.")
            raise InputError(f"{self.path} has no column '{name}'. {hint}")
        return found

    def refuse(self, bad: pd.Series, column: str, cause: str) -> None:
        """Stop at the first row that `bad` marks, if there is one."""
        if bad.any():
            line = bad.idxmax()
            more = f" ({bad.sum()} such rows)" if bad.sum() > 1 else ""
            value = self.cells.at[line, column][:60]
            raise InputError(f"{self.path}, line {line}{more}: {column} {value!r} {cause}.")


def read_table(
    path: Path, header_names: Sequence[str] = (), *, separators: str = SEPARATORS, encoding: str = "utf-8-sig"
) -> Table:
    """Read a table whose header is the first row with one of `header_names`, or else the first row."""
    try:
        text = path.read_text(encoding=encoding).lstrip("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{path} is not in {encoding} ({error}). Save it as UTF-8, or give --encoding.") from None
    except LookupError:
        raise InputError(f"There is no encoding '{encoding}'. Try utf-8, utf-16 or cp1252.") from None
    if "\0" in text:
        raise InputError(f"{path} is not text in {encoding}. Save it as CSV in UTF-8, or give --encoding.")
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    header_line, separator = _find_header(text, header_names, separators, path)
    records = _records(text.split("\n", header_line - 1)[-1], separator, header_line, path)
    header = list(next(records)[1])
    width = len(header)
    lines, rows = [], []
    for line, row in records:
        if len(row) != width:
            if any(row[width:]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cells under a header of {width}. "
                    f"Put quotes around text that holds {separator!r}."
                )
            row = (row + ("",) * width)[:width]
        lines.append(line)
        rows.append(row)
    cells = pd.DataFrame(rows, index=lines, columns=header, dtype=object).loc[:, [bool(name) for name in header]]
    repeated = cells.columns[cells.columns.map(plain_name).duplicated()]
    if len(repeated):
        raise InputError(f"{path}, line {header_line}: two columns are named '{repeated[0]}'. Rename one.")
    # Files that were joined end to end repeat their header.
    return Table(path, cells[(cells.to_numpy() != cells.columns.to_numpy()).any(axis=1)])


def _find_header(text: str, names: Sequence[str], separators: str, path: Path) -> tuple[int, str]:
    """The header's line and separator. A title above it may hold a wanted name, but in fewer cells."""
    wanted = set(map(plain_name, names))
    rows = [
        (number, separator, [plain_name(cell) for cell in next(csv.reader([line], delimiter=separator))])
        for number, line in enumerate(islice(io.StringIO(text[:1_000_000]), HEADER_SEARCH_LINES), 1)
        for separator in separators
        if line.strip(f'{separators} "\n')
    ]
    if not rows:
        raise InputError(f"{path} is empty. It needs a header and at least one row.")
    candidates = [row for row in rows if wanted.intersection(row[2])] or rows[: len(separators)]
    number, separator, _ = max(candidates, key=lambda row: (len(wanted.intersection(row[2])), len(row[2])))
    return number, separator


def _records(text: str, separator: str, first_line: int, path: Path) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row that is not empty, with its line."""
    # Tab-separated files are often written without quoting, so a quote that opens a title must not
    # swallow the rows below. That reading is safe when every line has the same number of cells.
    literal = separator == "\t" and '"' in text and len({row.count("\t") for row in text.split("\n") if row}) == 1
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=separator != "\t",
        strict=True,
    )
    line = first_line
    try:
        for row in reader:
            cells = tuple(map(_unquote if literal else str.strip, row))
            if any(cells) and cells != ("```",):  # a pasted table may end with its code fence
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. Close the quote, and double any quote inside quoted text."
        ) from None


def _unquote(cell: str) -> str:
    return (cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell).strip()
