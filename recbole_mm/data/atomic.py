"""Reads RecBole's atomic files. Unlike RecBole, keeps ids such as `NA` and titles that open with a quote."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.errors import InputError
from dataset_converters.tables import arrays
from dataset_converters.tables.quantities import numbers
from dataset_converters.tables.reading import Table, read_table
from recbole_mm.options import Options

_TYPES = ("token", "token_seq", "float", "float_seq")
_JOINED_HEADINGS = re.compile(rf":(?:{'|'.join(_TYPES)})(\W).*:")


@dataclass(frozen=True)
class AtomicFile(Table):
    types: dict[str, str]
    seq_separator: str

    @classmethod
    def read(cls, path: Path, config: Options) -> "AtomicFile":
        separator = config["field_separator"]
        table = read_table(path, separators=separator, encoding=config["encoding"] or "utf-8-sig")
        types = {}
        for heading in table.cells:
            if joined := _JOINED_HEADINGS.search(heading):
                raise InputError(
                    f"{path} parts its headings with {joined[1]!r}, and field_separator is {separator!r}. "
                    f"Give --field_separator={joined[1]!r}."
                )
            name, _, kind = heading.rpartition(":")
            if kind not in _TYPES or not name:
                raise InputError(
                    f"{path}: the heading '{heading}' has no RecBole type, as in 'user_id:token'. "
                    "Add the types, or run `recbole-mm convert table` (or `convert mmrec`) on this data."
                )
            types[name] = kind
        file = cls(path, table.cells.set_axis(list(types), axis=1, copy=False), types, config["seq_separator"])
        file._refuse_swallowed_rows(separator)
        return file

    def _refuse_swallowed_rows(self, separator: str) -> None:
        """A title's opening quote may pair with one rows below, such as an inch sign."""
        # Only the last row, or one that is followed by a gap in the line numbers, can have several lines.
        rows = self.cells[np.diff(self.cells.index, append=0) != 1]
        for field, cells in rows.items():
            swallowed = cells.str.contains("\n", regex=False) & cells.str.contains(separator, regex=False)
            cause = "opens a quote that runs on over the rows below; put it in quotes, and double each quote inside"
            self.refuse(swallowed, field, cause)

    def values(self, field: str) -> pd.Series:
        """One column as RecBole holds it: gaps are missing values, sequences are arrays."""
        cells, kind = self.cells[field], self.types[field]
        if kind == "token":
            return cells.mask(empty) if (empty := cells == "").any() else cells
        if kind == "float":
            return numbers(self, field)
        entries, offsets = self.sequences(field)
        return pd.Series(np.split(entries, offsets[1:])[:-1], index=cells.index, dtype=object)

    def sequences(self, field: str) -> tuple[np.ndarray, np.ndarray]:
        """All rows' tokens or numbers, end to end, and the offsets that part them by row."""
        lists = pc.split_pattern(arrays.from_pandas(self.cells[field]), self.seq_separator)
        filled = arrays.filled(lists.values)
        entries, offsets = lists.values.filter(filled), np.append(0, filled.cumsum())[lists.offsets.to_numpy()]
        if self.types[field] == "token_seq":
            codes = entries.dictionary_encode()
            return codes.dictionary.to_numpy(zero_copy_only=False)[codes.indices.to_numpy()], offsets
        entries = pc.utf8_trim_whitespace(entries)
        try:
            return entries.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True), offsets
        except pa.ArrowInvalid:
            for line, start, end in zip(self.cells.index, offsets, offsets[1:], strict=False):
                try:
                    entries[start:end].cast(pa.float64())
                except pa.ArrowInvalid as error:
                    raise InputError(f"{self.path}, line {line}: {field} must hold numbers ({error}).") from None
            raise

    def rows_of(self, key: str, ids: Sequence[str]) -> np.ndarray:
        """The first row with each id under `key`, or -1."""
        return arrays.places_in(ids, arrays.from_pandas(self.cells[key]))
