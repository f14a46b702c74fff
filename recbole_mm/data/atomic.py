"""Reads RecBole's atomic files. Unlike RecBole, keeps ids such as `NA` and titles that open with a quote."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables.quantities import numbers
from dataset_converters.tables.reading import Table, read_table
from recbole_mm.options import Options

_TYPES = ("token", "token_seq", "float", "float_seq")


@dataclass(frozen=True)
class AtomicFile(Table):
    types: dict[str, str]
    seq_separator: str

    @classmethod
    def read(cls, path: Path, config: Options) -> "AtomicFile":
        table = read_table(path, separators=config["field_separator"], encoding=config["encoding"] or "utf-8-sig")
        types = {}
        for heading in table.cells:
            name, _, kind = heading.rpartition(":")
            if kind not in _TYPES or not name:
                raise InputError(
                    f"{path}: the heading '{heading}' has no RecBole type, as in 'user_id:token'. "
                    "Add the types, or run `recbole-mm convert table` (or `convert mmrec`) on this data."
                )
            types[name] = kind
        return cls(path, table.cells.set_axis(list(types), axis=1), types, config["seq_separator"])

    def values(self, field: str) -> pd.Series:
        """One column as RecBole holds it: gaps are NaN, sequences are arrays."""
        cells, kind = self.cells[field], self.types[field]
        if kind == "token":
            return cells.astype(object).where(cells != "")
        if kind == "float":
            return numbers(self, field)
        sequences = []
        for line, cell in cells.items():
            try:
                pieces = list(filter(None, cell.split(self.seq_separator)))
                sequences.append(np.array(pieces, dtype=str if kind == "token_seq" else float))
            except ValueError as error:
                raise InputError(f"{self.path}, line {line}: {field} must hold numbers ({error}).") from None
        return pd.Series(sequences, index=cells.index, dtype=object)
