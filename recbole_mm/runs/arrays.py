"""Sparse matrices and lists of bytes as named arrays, and .npz files. Nothing is pickled."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dataset_converters.errors import InputError, first_line
from recbole_mm.runs.tensor_file import TensorFile
from recbole_mm.runs.version import damaged

_SPARSE_PARTS = ("data", "indices", "indptr")


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
            yield arrays
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(path, first_line(error)) from None


def group(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(f"{name}/"): arrays[key] for key in arrays if key.startswith(f"{name}/")}


def pack_sparse(name: str, matrix: sparse.csr_matrix) -> dict[str, Any]:
    matrix = matrix.copy()
    matrix.sum_duplicates()  # SciPy would otherwise try to sort the read-only arrays later
    return {f"{name}/{part}": getattr(matrix, part) for part in (*_SPARSE_PARTS, "shape")}


def unpack_sparse(arrays: Mapping[str, np.ndarray], name: str) -> sparse.csr_matrix:
    parts = group(arrays, name)
    matrix = sparse.csr_matrix(tuple(parts[part] for part in _SPARSE_PARTS), tuple(parts["shape"]))
    matrix.check_format()
    return matrix


def pack_bytes(name: str, entries: Sequence[bytes]) -> dict[str, np.ndarray]:
    ends = np.cumsum([0, *map(len, entries)])
    return {f"{name}/bytes": np.frombuffer(b"".join(entries), np.uint8), f"{name}/ends": ends}


def unpack_bytes(arrays: Mapping[str, np.ndarray], name: str, place: int, count: int = 1) -> bytes:
    """One entry of the list, or `count` of them joined. The others are not read."""
    arrays = arrays.unverified if isinstance(arrays, TensorFile) else arrays
    start, end = arrays[f"{name}/ends"][[place, place + count]]
    return arrays[f"{name}/bytes"][start:end].tobytes()
