"""Reads a table, as people and programs save it, into cells of text."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.errors import InputError, nearest
from dataset_converters.tables import arrays, delimited, headers, json_lines, parquet, rows, streams, workbook
from dataset_converters.tables.threads import prefetched

SEPARATORS = "\t,;|"
HEADER_SEARCH_LINES = 50


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`User ID`, `userID` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Cells as `string[pyarrow]`, trimmed and never missing, indexed by the line on which each row starts."""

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
        return from_batches(path, json_lines.batches(path, encoding))
    if suffix in (".parquet", ".pq"):
        return from_batches(path, parquet.batches(path, encoding))
    if suffix in (".xlsx", ".xlsm"):
        return _from_workbook(path, header_names)
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a kind of spreadsheet that is not read. Save it as xlsx or CSV.")
    top = _top_lines(path, separators, encoding)
    named = [row for row in top if _fit(row[1], header_names)[0]] or top[: len(separators)]
    (header_line, separator), _ = max(named, key=lambda row: _fit(row[1], header_names))
    table = _from_rows(path, delimited.quoted(path, separator, encoding, header_line), header_line)
    return _with_header(table, header_line) if header_names else table


def _with_header(table: Table, line: int) -> Table:
    if headers.is_a_row(table.cells):
        raise InputError(
            f"{table.path} has no header: line {line} ({', '.join(table.cells)[:80]}) looks like a row of data. "
            "Put a line of column names above it, such as user_id and item_id."
        )
    return table


def read_without_header(path: Path, header: Sequence[str]) -> Table:
    """Delimited text, from the first line that has three cells."""
    top = _top_lines(path, SEPARATORS, "utf-8-sig")
    (first_line, separator), _ = max(top, key=lambda row: min(sum(map(bool, row[1])), 3))
    return _from_rows(path, delimited.quoted(path, separator, "utf-8-sig", first_line), header=header)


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
    for sheet in workbook.sheets(path):
        top = [row for row in islice(sheet, HEADER_SEARCH_LINES) if any(row[1])]
        fits = [_fit(cells, names)[0] for _, cells in top]
        if any(fits):
            top = top[fits.index(max(fits)) :]
            table = _from_rows(path, workbook.blocks(chain(top, sheet)), top[0][0])
            found.append((max(fits), _with_header(table, top[0][0])))
    best = [table for fit, table in found if fit == max(fit for fit, _ in found)]
    if len(best) != 1:
        raise InputError(
            f"{path} has {len(best)} sheets with a column such as '{names[0]}'. Give each table a file of its own, "
            "with a header."
        )
    return best[0]


def read_unquoted(path: Path, header: Sequence[str], separator: str, encoding: str = "utf-8-sig") -> Table:
    """A publisher's table with no header and no quoting. The last column keeps any further separators."""
    return _from_rows(path, delimited.unquoted(path, separator, encoding, len(header)), header=header)


def _from_rows(
    path: Path, blocks: Iterator[rows.Ragged], header_line: int = 0, header: Sequence[str] | None = None
) -> Table:
    return from_batches(path, rows.under_header(path, prefetched(blocks), header), header_line, header or ())


def from_batches(path: Path, batches: Iterable[rows.Batch], header_line: int = 0, names: Sequence[str] = ()) -> Table:
    """Join batches into a table, without empty rows, repeated headers and columns that have no name."""
    kept = [_without_filler(batch) for batch in batches]
    names = kept[-1].names if kept else names
    if not names:
        raise InputError(f"{path} is empty. It needs at least one row.")
    named = pd.Index(list(filter(None, names)), dtype=object)
    repeated = named[named.map(plain_name).duplicated()]
    if len(repeated):
        raise InputError(f"{path}, line {header_line}: two columns are named '{repeated[0]}'. Rename one.")
    columns = {
        name: arrays.to_pandas(
            [batch.columns[place] if place < len(batch.columns) else arrays.blanks(len(batch.lines)) for batch in kept]
        )
        for place, name in enumerate(names)
        if name
    }
    return Table(path, pd.DataFrame(columns, index=_line_index([batch.lines for batch in kept]), copy=False))


def _without_filler(batch: rows.Batch) -> rows.Batch:
    """Files that were joined end to end repeat their header."""
    filler = _rows_of(batch, [""] * len(batch.names)) | _rows_of(batch, batch.names)
    if not filler.any():
        return batch
    kept = pa.array(~filler)
    return rows.Batch(batch.lines[~filler], batch.names, [column.filter(kept) for column in batch.columns])


def _rows_of(batch: rows.Batch, cells: Sequence[str]) -> np.ndarray:
    """Whether each row is made of just these cells."""
    alike = np.ones(len(batch.lines), bool)
    for column, cell in zip(batch.columns, cells, strict=True):
        if alike.any():
            alike &= arrays.mask_of(pc.equal(column, arrays.literal(cell)))
    return alike


def _line_index(lines: Sequence[np.ndarray]) -> pd.Index:
    """A range, which takes no memory, where each row is on the line after the last."""
    lines = [each for each in lines if len(each)]
    count, first = sum(map(len, lines)), int(lines[0][0]) if lines else 0
    if not lines or lines[-1][-1] == first + count - 1:
        return pd.RangeIndex(first, first + count)
    return pd.Index(np.concatenate(lines))
