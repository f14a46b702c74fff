"""The graph of DualGNN, DRAGON and COHESION, which links users who share items."""

from functools import partial

import numpy as np
import torch
from scipy import sparse

from recbole_mm.blocks import graphs, neighbours
from recbole_mm.blocks.sparse import Redrawn


def user_graph(pairs: sparse.csr_matrix, k: int) -> Redrawn:
    """A softmax of the numbers of items that a user shares with each of the `k` users who share most."""
    shared = neighbours.shared_counts(pairs, k=k)
    return Redrawn(_row_softmax(shared), partial(_refilled, shared, k))


def _row_softmax(counts: sparse.csr_matrix, repeats: np.ndarray | float = 1.0) -> sparse.csr_matrix:
    odds = counts.astype(float)
    odds.data = repeats * np.exp(odds.data - counts.max(axis=1).toarray().ravel().repeat(counts.getnnz(axis=1)))
    return graphs.normalised(odds, "row")


def _refilled(counts: sparse.csr_matrix, k: int) -> sparse.csr_matrix:
    """A list shorter than k grows by copying one of its slots so far, again and again."""
    lengths = counts.getnnz(axis=1)
    slots = counts.indptr[:-1, None] + np.arange(k)
    for slot in range(1, k):
        short = np.flatnonzero((lengths > 0) & (lengths <= slot))
        slots[short, slot] = slots[short, torch.randint(slot, (len(short),)).numpy()]
    return _row_softmax(counts, np.bincount(slots[lengths > 0].ravel(), minlength=counts.nnz))
