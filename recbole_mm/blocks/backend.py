"""The few operations that torch and NumPy spell differently.

Ranking is written once with them: training ranks tensors on their device, and serving ranks NumPy arrays.
"""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a torch.Tensor or a numpy.ndarray


def library(array: Array) -> Any:
    """`numpy` or `torch`. Whoever holds a tensor has imported torch already."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_numpy(array: Array) -> np.ndarray:
    """In float32."""
    return np.asarray(array if library(array) is np else array.detach().float().cpu(), np.float32)


def like(values: np.ndarray, reference: Array) -> Array:
    """`values` with the library, type and device of `reference`."""
    if library(reference) is np:
        return np.asarray(values, reference.dtype)
    return library(reference).as_tensor(values).to(reference)


def arange(start: int, stop: int, step: int, reference: Array) -> Array:
    """On the device of `reference`."""
    if library(reference) is np:
        return np.arange(start, stop, step)
    return library(reference).arange(start, stop, step, device=reference.device)


def is_row_major(matrix: Array) -> bool:
    return matrix.flags.c_contiguous if library(matrix) is np else matrix.is_contiguous()


def row_major(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix) if library(matrix) is np else matrix.contiguous()


def gather(matrix: Array, columns: Array) -> Array:
    """Each row's entries at that row of `columns`."""
    return np.take_along_axis(matrix, columns, 1) if library(matrix) is np else matrix.gather(1, columns)


def fill_columns(matrix: Array, columns: Array, value: float) -> None:
    if library(matrix) is np:
        matrix[:, columns] = value
    else:
        matrix.index_fill_(1, columns, value)  # faster than assigning


def largest(matrix: Array, k: int, *, ordered: bool = True) -> Array:
    """The columns of each row's `k` largest entries. The two libraries order equal entries differently."""
    if library(matrix) is not np:
        return matrix.topk(k, sorted=ordered).indices
    negated = np.negative(matrix, order="C")
    columns = np.argpartition(negated, k - 1)[:, :k]
    return gather(columns, gather(negated, columns).argsort()) if ordered else columns
