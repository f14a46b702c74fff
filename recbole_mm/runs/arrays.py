"""Named arrays in .npz files, with sparse matrices and lists of bytes among them. Nothing is pickled."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dataset_converters.errors import InputError, first_line
from dataset_converters.files import atomic_file

_SPARSE_PARTS = ("data", "indices", "indptr")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic_file(path) as stream:
        np.savez(stream, **arrays)


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
            yield arrays
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Copy it again, or train again.") from None


def group(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(f"{name}/"): arrays[key] for key in arrays if key.startswith(f"{name}/")}


def pack_sparse(name: str, matrix: sparse.csr_matrix) -> dict[str, Any]:
    return {f"{name}/{part}": getattr(matrix, part) for part in (*_SPARSE_PARTS, "shape")}


def unpack_sparse(arrays: Mapping[str, np.ndarray], name: str) -> sparse.csr_matrix:
    parts = group(arrays, name)
    matrix = sparse.csr_matrix(tuple(parts[part] for part in _SPARSE_PARTS), tuple(parts["shape"]))
    matrix.check_format()
    return matrix


def pack_bytes(name: str, entries: Sequence[bytes]) -> dict[str, np.ndarray]:
    ends = np.cumsum([0, *map(len, entries)])
    return {f"{name}/bytes": np.frombuffer(b"".join(entries), np.uint8), f"{name}/ends": ends}


def unpack_bytes(arrays: Mapping[str, np.ndarray], name: str) -> list[bytes]:
    parts = group(arrays, name)
    return [parts["bytes"][start:end].tobytes() for start, end in pairwise(parts["ends"])]
