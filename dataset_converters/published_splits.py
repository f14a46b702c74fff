"""Reads splits that papers publish as a file for each part: JSON, adjacency lists or sparse matrices."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dataset_converters.errors import InputError, first_line
from dataset_converters.tables import arrays, streams
from dataset_converters.tables.json_tokens import json_object
from dataset_converters.tables.rows import as_text
from dataset_converters.tables.splits import with_validation

_STEMS = {
    "train": ("train", "train_mat", "trnMat"),
    "valid": ("val", "valid", "val_mat", "valid_mat", "valMat"),
    "test": ("test", "test_mat", "tstMat"),
}


class Pairs(NamedTuple):
    users: pa.Array
    items: pa.Array
    n_items: int = 0  # where the file tells it


class Split(NamedTuple):
    name: str
    folder: Path
    interactions: pd.DataFrame
    n_items: int


def _json_pairs(path: Path) -> Pairs:
    users, items = list[str](), list[str]()
    for user, listed in json_object(path, 1, path.read_text(encoding="utf-8-sig", errors="replace")).items():
        if not isinstance(listed, list) or not all(as_text(item).isdecimal() for item in listed):
            raise InputError(
                f"{path} must map each user to a list of item numbers; user {user} has {str(listed)[:60]}."
            )
        users += [user] * len(listed)
        items += map(as_text, listed)
    return Pairs(pa.array(users, arrays.TEXT), pa.array(items, arrays.TEXT))


def _adjacent_pairs(path: Path) -> Pairs:
    """A line has a user's number, then those of the user's items."""
    lines = pa.concat_arrays([arrays.blanks(0), *(streams.lines_of(block) for _, block in streams.blocks(path))])
    lines = arrays.single_spaced(lines)
    if (bad := arrays.mask_of(pc.match_substring_regex(lines, r"[^\d ]"))).any():
        raise InputError(
            f"{path}, line {bad.argmax() + 1}: {lines[bad.argmax()].as_py()[:60]!r} is not a user's number and then "
            "item numbers, parted by spaces. For a table with a header, use `convert table`."
        )
    lists = pc.split_pattern(lines, " ")
    items = pc.list_slice(lists, 1)
    return Pairs(pc.list_element(lists, 0).take(items.value_parent_indices()), items.flatten())


def _matrix_pairs(path: Path) -> Pairs:
    """The entries of a users x items matrix that are not zero."""
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a .npz file. A pickled matrix is not opened, because that can run any code. If you trust "
            f"it, save each part again in Python: scipy.sparse.save_npz('{path.stem}.npz', "
            f"pickle.load(open('{path.name}', 'rb')).tocoo())"
        )
    with streams.open_zip(path):
        try:
            matrix = sparse.load_npz(path)
            if matrix.format in ("csr", "csc", "bsr"):
                matrix.check_format()  # a wrong offset would crash the conversion below
            users, items = matrix.nonzero()
        except (ValueError, KeyError) as error:
            raise InputError(
                f"{path} is not a sparse matrix ({first_line(error)}). Write it with scipy.sparse.save_npz."
            ) from None
    return Pairs(pa.array(users).cast(arrays.TEXT), pa.array(items).cast(arrays.TEXT), matrix.shape[1])


# MMSSL's folders have both JSON and pickles of one split, so the order matters.
_FORMS: list[tuple[str, Sequence[str], Callable[[Path], Pairs]]] = [
    ("LATTICE's JSON splits", [".json"], _json_pairs),
    ("LightGCN's adjacency lists", [".txt"], _adjacent_pairs),
    ("Sparse matrices", [".npz", ".pkl", ""], _matrix_pairs),
]


def read_split(source: Path) -> Split | None:
    """The split in `source` or in its one folder such as `5-core`, if there is one."""
    for name, suffixes, read in _FORMS:
        for folders in ([source], sorted(source.glob("*-core"))):
            found = [folder for folder in folders if _file(folder, "train", suffixes)]
            if len(found) > 1:
                raise InputError(f"{source} holds {len(found)} splits. Name the folder of one, such as {found[0]}.")
            if found:
                return _read_parts(name, found[0], suffixes, read)
    return None


def _file(folder: Path, part: str, suffixes: Sequence[str]) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for suffix in suffixes for stem in _STEMS[part])
    return next(filter(Path.is_file, paths), None)


def _read_parts(name: str, folder: Path, suffixes: Sequence[str], read: Callable[[Path], Pairs]) -> Split:
    parts, n_items = [], 0
    for part in _STEMS:
        if path := _file(folder, part, suffixes):
            pairs = read(path)
            if not len(pairs.items):
                raise InputError(f"{path} holds no interaction. Each part of the split needs some.")
            ids = {"user_id": arrays.to_pandas([pairs.users]), "item_id": arrays.to_pandas([pairs.items])}
            parts.append(pd.DataFrame(ids).assign(split=part))
            n_items = max(n_items, pairs.n_items)
        elif part == "test":
            raise InputError(f"{folder} has a training part, but no test{suffixes[0]}. Put it there too.")
    return Split(name, folder, with_validation(pd.concat(parts, ignore_index=True)), n_items)
