"""Ready-made vectors: a .npy file, and beside it the item id of each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError, first_line

_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Vectors:
    item_ids: Sequence[str]
    rows: np.ndarray

    def save(self, path: Path) -> None:
        np.save(path, self.rows.astype(np.float32, copy=False))
        ids_path(path).write_text("".join(f"{item_id}\n" for item_id in self.item_ids), encoding="utf-8")

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """A file is mapped anew for each block, so that what has been read does not stay in memory."""
        for start in range(0, len(self.rows), _BLOCK_ROWS):
            mapped = isinstance(self.rows, np.memmap)
            rows = np.lib.format.open_memmap(self.rows.filename, mode="r") if mapped else self.rows  # type: ignore[attr-defined]
            yield slice(start, start + _BLOCK_ROWS), rows[start : start + _BLOCK_ROWS]

    def check(self, path: Path) -> "Vectors":
        repeated = pd.Index(self.item_ids).duplicated()
        if repeated.any():
            raise InputError(f"{path} has two rows for item '{self.item_ids[repeated.argmax()]}'. Keep one.")
        with np.errstate(over="ignore"):
            squares = [np.square(block.astype(np.float32, copy=False)).sum(axis=1) for _, block in self.blocks()]
        broken = ~np.isfinite(np.concatenate(squares))
        if broken.any():
            row = int(broken.argmax())
            place, largest = f"{path}, row {row} (item '{self.item_ids[row]}')", np.abs(self.rows[row]).max()
            fault = "NaN or infinity"
            if np.isfinite(largest):
                fault = f"{largest:.3g} is too large, as the squares overflow float32. Scale the vectors down"
            raise InputError(f"{place}: {fault}. A row of zeros marks an item that has no vector.")
        return self


def ids_path(path: Path) -> Path:
    return path.with_suffix(".ids.txt")


def read_vectors(path: Path, catalogue: Sequence[str]) -> Vectors:
    """Read `path`. Without a file of ids, row r belongs to the item whose id is the number r."""
    try:
        rows = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(
            f"{path} is not an array of numbers ({first_line(error)}). Write it with numpy.save."
        ) from None
    if rows.ndim != 2 or rows.dtype.kind not in "fiub" or not rows.size:
        raise InputError(f"{path} holds {rows.dtype} of shape {rows.shape}. It needs a row of numbers for each item.")
    listing = ids_path(path)
    if listing.exists():
        item_ids = [line.strip() for line in listing.read_text(encoding="utf-8-sig").rstrip().split("\n")]
        if len(item_ids) != len(rows):
            raise InputError(f"{path} has {len(rows)} rows, but {listing} has {len(item_ids)} ids. Give one id a row.")
        return Vectors(item_ids, rows).check(path)
    mend = f"list the item id of each row in {listing}, one a line"
    named = next((item for item in catalogue if not item.isdecimal() or item != str(int(item))), None)
    if named is not None:
        raise InputError(f"{path} has no ids, and item '{named}' is not a row number: {mend}.")
    needed = max(map(int, catalogue)) + 1
    if len(rows) != needed:
        raise InputError(
            f"{path} has {len(rows)} rows, but item ids 0 to {needed - 1} need {needed}. "
            f"Use the file made for this data, or {mend}."
        )
    return Vectors([str(row) for row in range(needed)], rows).check(path)
