"""Builds and normalises graphs, and propagates over them."""

from functools import partial
from typing import Literal, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_mm.blocks.losses import dot, unit
from recbole_mm.blocks.sparse import Redrawn, SparseMatrix

Normalisation = Literal["symmetric", "row"]


class Graph(Protocol):
    def __matmul__(self, dense: Tensor, /) -> Tensor: ...


def normalised(graph: sparse.spmatrix, how: Normalisation) -> sparse.csr_matrix:
    """D^-1/2 G D^-1/2 or D^-1 G, where D holds the row sums. A row with no positive sum stays empty."""
    sums = np.asarray(graph.sum(axis=1)).ravel()
    scale = sparse.diags(np.where(sums > 0, sums, np.inf) ** (-0.5 if how == "symmetric" else -1.0))
    return sparse.csr_matrix(scale @ graph @ scale if how == "symmetric" else scale @ graph)


def bipartite(pairs: sparse.spmatrix) -> sparse.csr_matrix:
    """The square graph of users, then items, from a users x items matrix."""
    return sparse.bmat([[None, pairs], [pairs.T, None]], format="csr")


def adjacency(pairs: sparse.spmatrix, how: Normalisation = "symmetric", *, self_loops: bool = False) -> SparseMatrix:
    """The normalised user-item graph; by default LightGCN's."""
    graph = bipartite(pairs) + sparse.identity(sum(pairs.shape)) * self_loops
    return SparseMatrix(normalised(graph, how), symmetric=how == "symmetric")


def normalised_pairs(pairs: sparse.spmatrix) -> sparse.csr_matrix:
    """The users x items block of LightGCN's graph."""
    return normalised(bipartite(pairs), "symmetric")[: pairs.shape[0], pairs.shape[0] :]


def thinned_adjacency(pairs: sparse.spmatrix, dropout: float) -> SparseMatrix:
    """LightGCN's graph, which in each training epoch loses a share of its edges, mostly those of high-degree nodes."""
    if not dropout:
        return adjacency(pairs)
    weighted = normalised_pairs(pairs)
    return Redrawn(bipartite(weighted), partial(thinned, weighted.tocoo(), 1 - dropout), symmetric=True)


def thinned(weighted: sparse.coo_matrix, share: float) -> sparse.csr_matrix:
    """LightGCN's graph of a share of the pairs, drawn in proportion to their weights."""
    # The largest weights over exponential noise are a weighted draw without replacement.
    keys = torch.from_numpy(weighted.data) / torch.empty(weighted.nnz).exponential_()
    kept = keys.topk(int(share * weighted.nnz), sorted=False).indices.numpy()
    pairs = sparse.csr_matrix((np.ones(len(kept)), (weighted.row[kept], weighted.col[kept])), weighted.shape)
    return normalised(bipartite(pairs), "symmetric")


def power(graph: Graph, start: Tensor, layers: int) -> Tensor:
    """G^L X, the last layer alone."""
    for _ in range(layers):
        start = graph @ start
    return start


def propagate(
    graph: Graph, start: Tensor, layers: int, *, combine: Literal["mean", "sum"] = "mean", added: Tensor | None = None
) -> Tensor:
    """The mean (LightGCN's) or the sum of X, GX ... G^L X, by Horner's rule.

    With `added`, that takes the place of X in every term but the last.
    """
    result = start
    for _ in range(layers):
        result = (graph @ result).add_(start if added is None else added)
    return result.mul_(1 / (layers + 1)) if layers and combine == "mean" else result


def propagate_one_side(
    pairs: SparseMatrix, layers: int, start: Tensor, *, from_users: bool = False
) -> tuple[Tensor, Tensor]:
    """The sum of layers 0 to L of the items' or the users' rows, with zeros on the other side, at half the cost.

    `pairs` is the users x items block of the graph. The result is the users' rows and the items'.
    """
    across, back = (pairs.transposed_times, pairs) if from_users else (pairs, pairs.transposed_times)
    own, other = start, None
    for _ in range(layers // 2):
        other = across(own)
        own = back(other).add_(start)
    if layers % 2:
        other = across(own)
    if other is None:
        other = start.new_zeros(pairs.rows.shape[from_users], start.shape[1])
    return (own, other) if from_users else (other, own)


def refined_layers(graph: Graph, start: Tensor, directions: Tensor, n_layers: int) -> list[Tensor]:
    """LayerGCN's layers 1 to L. Each row is scaled by its cosine with the unit row of `directions`."""
    layers = [start]
    for _ in range(n_layers):
        spread = graph @ layers[-1]
        layers.append(spread * dot(unit(spread), directions)[:, None])
    return layers[1:]
