"""A graph whose edges are fixed and whose weights are computed at each step, with or without gradient."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks.sparse import Rows


class Edges(nn.Module):
    """Edge e leads from `senders[e]` to `receivers[e]`: from a column of the matrix to a row, in CSR order."""

    senders: Tensor
    receivers: Tensor
    by_sender: Tensor

    def __init__(self, matrix: sparse.spmatrix) -> None:
        super().__init__()
        matrix = sparse.csr_matrix(matrix).sorted_indices()
        self.rows, self.transpose = Rows(matrix), Rows(matrix.T)
        self.register_buffer("senders", torch.tensor(matrix.indices, dtype=torch.long), persistent=False)
        self.register_buffer("receivers", torch.tensor(matrix.tocoo().row, dtype=torch.long), persistent=False)
        self.register_buffer("by_sender", torch.from_numpy(np.argsort(matrix.indices, kind="stable")), persistent=False)

    def times(self, weights: Tensor, dense: Tensor) -> Tensor:
        """For each receiver, the weighted sum of its senders' rows."""
        return _WeightedProduct.apply(weights, dense, self)

    def dots(self, receiving: Tensor, sending: Tensor) -> Tensor:
        """For each edge, the dot product of the rows at its two ends."""
        return _Dots.apply(receiving, sending, self)

    def transposed_times(self, weights: Tensor, dense: Tensor) -> Tensor:
        return self.transpose.times(dense, weights.index_select(0, self.by_sender))

    def softmax(self, logits: Tensor) -> Tensor:
        """Over each receiver's edges. The logits are cosines, so they cannot overflow."""
        exponentials = logits.exp()
        sums = exponentials.new_zeros(self.rows.shape[0]).index_add_(0, self.receivers, exponentials)
        return exponentials / sums.index_select(0, self.receivers)

    def normalised(self, weights: Tensor) -> Tensor:
        """Weights over the root of the sums at both ends."""
        sums = weights.new_zeros(self.rows.shape[0]).index_add_(0, self.receivers, weights)
        scale = sums.clamp(min=1e-7).rsqrt()
        return weights * scale.index_select(0, self.receivers) * scale.index_select(0, self.senders)


class Weighted:
    """Edges with one step's weights, for `graph @ dense`."""

    def __init__(self, edges: Edges, weights: Tensor) -> None:
        self.edges, self.weights = edges, weights

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self.edges.times(self.weights, dense)


class _WeightedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, dense: Tensor, edges: Edges) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(weights, dense if weights.requires_grad else None)
        return edges.rows.times(dense, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        weights, dense = ctx.saved_tensors
        for_weights = None if dense is None else ctx.edges.rows.dots(gradient, dense)
        return for_weights, ctx.edges.transposed_times(weights, gradient), None


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, receiving: Tensor, sending: Tensor, edges: Edges) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(receiving, sending)
        return edges.rows.dots(receiving, sending)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        receiving, sending = ctx.saved_tensors
        return ctx.edges.rows.times(sending, gradient), ctx.edges.transposed_times(gradient, receiving), None
