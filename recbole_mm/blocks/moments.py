"""Aligns tables by the mean and the variance of all their entries. Sums by rows let a table be given in parts."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import torch
from torch import Tensor


def row_sums(rows: Tensor) -> Tensor:
    """Each row's sum, above its sum of squares. Row 0 is padding, and is left out."""
    return _RowSums.apply(rows.float())[:, 1:]


class _RowSums(torch.autograd.Function):
    """The backward pass reads the rows once."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return torch.stack([rows.sum(1), rows.norm(dim=1).square()])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        of_sums, of_squares = gradient[..., None]
        return (ctx.saved_tensors[0] * (2 * of_squares)).add_(of_sums)


def mean_and_variance(sums: Tensor, width: int) -> Tensor:
    """Of all entries of the rows whose `row_sums` these are. The variance is unbiased."""
    count = sums[0].numel() * width
    total, squares = sums.flatten(1).sum(1)
    return torch.stack([total / count, (squares - total * total / count) / (count - 1)])


def gaps(tables: Iterable[Tensor], width: int) -> Tensor:
    """For each pair of tables, given by their `row_sums`, the distance of the means plus that of the variances."""
    pairs = combinations([mean_and_variance(sums, width) for sums in tables], 2)
    return torch.stack([(first - second).abs().sum() for first, second in pairs])
