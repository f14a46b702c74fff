"""Reads several files, or folders of them, as one table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables import streams
from dataset_converters.tables.reading import Table, plain_name, read_table

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx", ".xlsm", ".inter")
_LINES = 2**40  # a row's index is its file's number times this, plus its line


@dataclass(frozen=True)
class JoinedTable(Table):
    files: Sequence[Path]

    def refuse(self, bad: pd.Series, column: str, cause: str) -> None:
        if bad.any():
            number = bad.idxmax() // _LINES
            cells, bad = (rows.set_axis(rows.index - number * _LINES) for rows in (self.cells, bad))
            Table(self.files[number], cells).refuse(bad, column, cause)


def read_tables(paths: Sequence[Path], header_names: Sequence[str], encoding: str) -> Table:
    files = list({file.resolve(): file for path in paths for file in _files_of(path)}.values())
    first, *others = (read_table(file, header_names, encoding=encoding) for file in files)
    if not others:
        return first
    names, frames = {plain_name(name): name for name in first.cells}, [first.cells]
    for number, table in enumerate(others, 1):
        if odd := names.keys() ^ set(map(plain_name, table.cells)):
            raise InputError(
                f"Only one of {first.path} and {table.path} has the column '{min(odd)}'. Give files of one layout."
            )
        cells = table.cells.rename(columns=lambda name: names[plain_name(name)])
        frames.append(cells.set_axis(cells.index + number * _LINES))
    name = os.path.commonpath([file.absolute() for file in files])
    return JoinedTable(Path(name), pd.concat(frames), files)


def _files_of(path: Path) -> list[Path]:
    """A folder's tables in the order of their names. Hidden files and notes are none."""
    if not path.is_dir():
        return [path]
    files = (file for file in sorted(path.rglob("*")) if file.is_file() and file.name[0] not in "._~")
    tables = [file for file in files if streams.inner_suffix(file) in _SUFFIXES]
    if not tables:
        raise InputError(f"{path} holds no table. Name the files, or give them a suffix such as .csv.")
    return tables
