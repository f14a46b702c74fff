"""The sparse product that every graph model shares."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional


class _Rows(nn.Module):
    """A matrix in CSR form. `embedding_bag` multiplies by it several times faster than torch.sparse."""

    columns: Tensor
    starts: Tensor
    weights: Tensor

    def __init__(self, matrix: sparse.spmatrix) -> None:
        super().__init__()
        rows = sparse.csr_matrix(matrix)
        self.register_buffer("columns", torch.tensor(rows.indices), persistent=False)
        self.register_buffer("starts", torch.tensor(rows.indptr), persistent=False)
        self.register_buffer("weights", torch.from_numpy(rows.data.astype(np.float32)), persistent=False)

    def times(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns,
            dense.detach().to(self.weights.dtype).contiguous(),
            self.starts,
            mode="sum",
            per_sample_weights=self.weights,
            include_last_offset=True,
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: _Rows, transpose: _Rows) -> Tensor:
        ctx.transpose = transpose
        return matrix.times(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose.times(gradient), None, None


class SparseMatrix(nn.Module):
    """A constant matrix for `matrix @ dense`. It follows its model between devices, and is not saved with it."""

    def __init__(self, matrix: sparse.spmatrix, *, symmetric: bool = False) -> None:
        super().__init__()
        self.shape = matrix.shape
        self.rows = _Rows(matrix)
        self.transpose = self.rows if symmetric else _Rows(matrix.T)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self.rows, self.transpose)
