"""Builds and normalises graphs, and propagates over them."""

from typing import Literal

import numpy as np
from scipy import sparse
from torch import Tensor

from recbole_mm.blocks.sparse import SparseMatrix

Normalisation = Literal["symmetric", "row"]


def normalised(graph: sparse.spmatrix, how: Normalisation) -> sparse.csr_matrix:
    """D^-1/2 G D^-1/2 or D^-1 G, where D holds the row sums. A row with no positive sum stays empty."""
    sums = np.asarray(graph.sum(axis=1)).ravel()
    scale = sparse.diags(np.where(sums > 0, sums, np.inf) ** (-0.5 if how == "symmetric" else -1.0))
    return sparse.csr_matrix(scale @ graph @ scale if how == "symmetric" else scale @ graph)


def bipartite(pairs: sparse.spmatrix) -> sparse.csr_matrix:
    """The square graph of users, then items, from a users x items matrix."""
    return sparse.bmat([[None, pairs], [pairs.T, None]], format="csr")


def adjacency(pairs: sparse.spmatrix, how: Normalisation = "symmetric") -> SparseMatrix:
    """The normalised user-item graph; by default LightGCN's."""
    return SparseMatrix(normalised(bipartite(pairs), how), symmetric=how == "symmetric")


def propagate(graph: SparseMatrix, start: Tensor, layers: int, *, added: Tensor | None = None) -> Tensor:
    """LightGCN's mean of layers, (X + GX + ... + G^L X) / (L + 1), by Horner's rule.

    With `added`, that takes the place of X in every term but the last.
    """
    result = start
    for _ in range(layers):
        result = (graph @ result).add_(start if added is None else added)
    return result.div_(layers + 1) if layers else result
