"""Reads a table, as people and programs save it, into cells of text."""

import csv
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError, nearest
from dataset_converters.tables import rows, streams

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 50
MAX_COLUMNS = 10_000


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
    suffix = streams.inner_suffix(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return from_rows(path, rows.json_lines(path, encoding))
    if suffix in (".parquet", ".pq"):
        return from_rows(path, rows.parquet(path, encoding))
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(path, header_names)
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a kind of spreadsheet that is not read. Save it as xlsx or CSV.")
    top = _top_lines(path, separators, encoding)
    named = [row for row in top if _fit(row[1], header_names)[0]] or top[: len(separators)]
    (header_line, separator), _ = max(named, key=lambda row: _fit(row[1], header_names))
    return from_rows(path, rows.delimited(path, separator, encoding, header_line))


def read_without_header(path: Path, header: Sequence[str]) -> Table:
    """Delimited text, from the first line that has three cells."""
    top = _top_lines(path, SEPARATORS, "utf-8-sig")
    (first_line, separator), _ = max(top, key=lambda row: min(sum(map(bool, row[1])), 3))
    return from_rows(path, rows.delimited(path, separator, "utf-8-sig", first_line), list(header))


def _top_lines(path: Path, separators: str, encoding: str) -> list[tuple[tuple[int, str], list[str]]]:
    """The first lines that hold something, as each separator would part them."""
    top = [
        ((number, separator), next(csv.reader([line[:100_000]], delimiter=separator)))
        for number, line in enumerate(islice(streams.lines(path, encoding), HEADER_SEARCH_LINES), 1)
        for separator in separators
        if line.strip(f'{separators} "\n')
    ]
    if not top:
        raise InputError(f"{path} is empty. It needs a header and at least one row.")
    return top


def _fit(cells: Sequence[str], names: Sequence[str]) -> tuple[int, int]:
    """How like the header a row is. A title above it may hold a wanted name, but in fewer cells."""
    return len(set(map(plain_name, names)).intersection(map(plain_name, cells))), len(cells)


def _from_workbook(path: Path, names: Sequence[str]) -> Table:
    """The one sheet that is most like the wanted table."""
    found: list[tuple[int, Table]] = []
    for sheet in rows.sheets(path):
        top = [row for row in islice(sheet, HEADER_SEARCH_LINES) if any(row[1])]
        fits = [_fit(cells, names)[0] for _, cells in top]
        if any(fits):
            found.append((max(fits), from_rows(path, chain(top[fits.index(max(fits)) :], sheet))))
    best = [table for fit, table in found if fit == max(fit for fit, _ in found)]
    if len(best) != 1:
        raise InputError(
            f"{path} has {len(best)} sheets with a column such as '{names[0]}'. Give each table a file of its own, "
            "with a header."
        )
    return best[0]


def from_rows(path: Path, source: rows.Rows, header: Sequence[str] | None = None) -> Table:
    """The first row is the header, unless one is given."""
    header_line, header = (0, header) if header else next(source)
    width = len(header)
    if not width:
        raise InputError(f"{path} is empty. It needs at least one row.")
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has over {MAX_COLUMNS:,} columns. Leave some out.")
    lines, flat = array("q"), list[str]()
    for line, row in source:
        if len(row) != width:
            if any(row[width:]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cells under a header of {width}. "
                    "Put quotes around text that holds the separator."
                )
            rows.check_size(path, len(lines), width)
            row = [*row, *[""] * width][:width]
        if any(row) and row != header:  # files that were joined end to end repeat their header
            lines.append(line)
            flat.extend(row)
    grid = np.array(flat, dtype=object).reshape(len(lines), width)
    cells = pd.DataFrame(grid, index=np.asarray(lines), columns=list(header)).loc[:, list(map(bool, header))]
    repeated = cells.columns[cells.columns.map(plain_name).duplicated()]
    if len(repeated):
        raise InputError(f"{path}, line {header_line}: two columns are named '{repeated[0]}'. Rename one.")
    return Table(path, cells)


def read_unquoted(path: Path, header: Sequence[str], separator: str, encoding: str = "utf-8-sig") -> Table:
    """A publisher's table with no header and no quoting. The last column keeps any further separators."""
    split = (line.split(separator, len(header) - 1) for line in streams.lines(path, encoding))
    return from_rows(path, enumerate((list(map(rows.as_text, cells)) for cells in split), 1), list(header))
