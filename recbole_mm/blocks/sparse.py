"""The sparse product that every graph model shares."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional


class Rows(nn.Module):
    """A matrix in CSR form. `embedding_bag` multiplies by it several times faster than torch.sparse."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, matrix: sparse.spmatrix) -> None:
        super().__init__()
        rows = sparse.csr_matrix(matrix)
        self.shape = rows.shape
        self.register_buffer("columns", torch.tensor(rows.indices), persistent=False)
        self.register_buffer("starts", torch.tensor(rows.indptr), persistent=False)
        self.register_buffer("weights", torch.from_numpy(rows.data.astype(np.float32)), persistent=False)

    def times(self, dense: Tensor, weights: Tensor | None = None) -> Tensor:
        return functional.embedding_bag(
            self.columns,
            dense.detach().float().contiguous(),
            self.starts,
            mode="sum",
            per_sample_weights=self.weights if weights is None else weights.detach().float().contiguous(),
            include_last_offset=True,
        )

    def dense(self, rows: Tensor) -> Tensor:
        """These rows, which must be distinct, as a dense matrix."""
        # The other rows' entries go to a spare row, since leaving them out would wait for the device.
        places = rows.new_full(self.shape[:1], len(rows))
        places.index_copy_(0, rows, torch.arange(len(rows), device=rows.device))
        entries = places.repeat_interleave(self.starts.diff(), output_size=len(self.columns)), self.columns.long()
        return self.weights.new_zeros(len(rows) + 1, self.shape[1]).index_put_(entries, self.weights)[:-1]

    def dots(self, left: Tensor, right: Tensor) -> Tensor:
        """The entries of left @ right.T where this matrix has one."""
        with warnings.catch_warnings(action="ignore"), torch.autocast(left.device.type, enabled=False):
            pattern = torch.sparse_csr_tensor(self.starts, self.columns, self.weights, self.shape)
            return torch.sparse.sampled_addmm(pattern, left.detach().float(), right.detach().float().T, beta=0).values()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Rows, transpose: Rows) -> Tensor:
        ctx.transpose = transpose
        return matrix.times(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose.times(gradient), None, None


class SparseMatrix(nn.Module):
    """A constant matrix for `matrix @ dense`. It follows its model between devices, and is not saved with it."""

    def __init__(self, matrix: sparse.spmatrix, *, symmetric: bool = False) -> None:
        super().__init__()
        self.rows = Rows(matrix)
        self.transpose = self.rows if symmetric else Rows(matrix.T)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self.rows, self.transpose)

    def forward(self, dense: Tensor) -> Tensor:
        return self @ dense

    def transposed_times(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self.transpose, self.rows)

    def chosen_rows(self, rows: Tensor) -> Callable[[Tensor], Tensor]:
        """The product with these rows alone."""
        if not rows.is_cpu:  # where cutting them out would wait for the device
            return lambda dense: (self @ dense).index_select(0, rows)
        whole = (part.numpy() for part in (self.rows.weights, self.rows.columns, self.rows.starts))
        return SparseMatrix(sparse.csr_matrix(tuple(whole), self.rows.shape)[rows.numpy()])


class Redrawn(SparseMatrix):
    """`matrix` in evaluation; in training, what `draw` gave before this epoch."""

    def __init__(
        self, matrix: sparse.spmatrix, draw: Callable[[], sparse.spmatrix], *, symmetric: bool = False
    ) -> None:
        super().__init__(matrix, symmetric=symmetric)
        self.draw, self.symmetric = draw, symmetric
        self.drawn: SparseMatrix | None = None

    def redraw(self) -> None:
        self.drawn = SparseMatrix(self.draw(), symmetric=self.symmetric).to(self.rows.weights.device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return self.drawn @ dense if self.training and self.drawn is not None else super().__matmul__(dense)

    def chosen_rows(self, rows: Tensor) -> Callable[[Tensor], Tensor]:
        return self.drawn.chosen_rows(rows) if self.training and self.drawn is not None else super().chosen_rows(rows)
