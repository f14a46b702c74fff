"""The best few of many scores, as tensors or as NumPy arrays."""

import numpy as np

from recbole_mm.blocks import backend
from recbole_mm.blocks.backend import Array

_GROUP = 16
_FEW_ROWS, _PIECE = 64, 1024
_ONE_BY_ONE = 3  # a product of matrices first repacks `many`, which costs as much as some three passes over it


def products(few: Array, many: Array) -> Array:
    """few @ many.T. It is computed by columns, as a wide result halves the speed of the CPU's product."""
    if backend.library(many) is not np or not 1 < len(few) <= _FEW_ROWS:
        return (many @ few.T).T
    if len(few) <= _ONE_BY_ONE:
        return np.stack([many @ row for row in few])
    # For a few rows, BLAS spends most of its time on copying `many`, which is faster in pieces that stay in the cache.
    scores = np.empty((len(few), len(many)), np.result_type(few, many))
    for start in range(0, len(many), _PIECE):
        scores[:, start : start + _PIECE] = (many[start : start + _PIECE] @ few.T).T
    return scores


def top_k(scores: Array, k: int, *, ordered: bool = True) -> Array:
    """The columns of each row's `k` highest scores, best first.

    Selection is slow and a maximum is fast, so columns are put in groups: the `k` best lie in the
    `k` groups with the highest maxima.
    """
    n_rows, n_columns = scores.shape
    n_groups = n_columns // _GROUP
    if n_groups < 4 * k:
        return backend.largest(scores, k, ordered=ordered)
    library, grouped = backend.library(scores), n_groups * _GROUP
    if backend.is_row_major(scores):
        maxima = library.amax(scores[:, :grouped].reshape(n_rows, _GROUP, n_groups), 1)
    else:
        maxima = backend.row_major(library.amax(scores.T[:grouped].reshape(_GROUP, n_groups, n_rows), 0).T)
    members = top_k(maxima, k, ordered=False)[:, None] + backend.arange(0, grouped, n_groups, scores)[:, None]
    ungrouped = library.broadcast_to(backend.arange(grouped, n_columns, 1, scores), (n_rows, n_columns - grouped))
    candidates = library.hstack([members.reshape(n_rows, _GROUP * k), ungrouped])
    return backend.gather(candidates, backend.largest(backend.gather(scores, candidates), k, ordered=ordered))
