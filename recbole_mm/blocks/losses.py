"""Losses as plain functions of batches of vectors."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

MIN_TEMPERATURE = 0.02
_LOGITS_A_BLOCK = 2**19  # on a CPU, few enough to stay in its cache


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1)


def bpr(
    users: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    base: float = math.e,
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """-log sigmoid(s(u, i) - s(u, j)), with the logarithm to `base`."""
    terms = functional.logsigmoid(dot(users, positives - negatives))
    return (terms.mean() if reduction == "mean" else terms.sum()) / -math.log(base)


def squared_norm(*batches: Tensor) -> Tensor:
    """Half the squared length of every row, summed, per row of one batch."""
    return torch.stack([batch.square().sum() for batch in batches]).sum() / (2 * len(batches[0]))


def frobenius_norm(*batches: Tensor) -> Tensor:
    """The sum of the batches' norms, not squared, per row of one batch."""
    return torch.stack([batch.norm() for batch in batches]).sum() / len(batches[0])


def mean_square(*batches: Tensor) -> Tensor:
    """The sum of the batches' mean squared entries."""
    return torch.stack([batch.square().mean() for batch in batches]).sum()


def info_nce(left: Tensor, right: Tensor, temperature: float, *, cosine: bool = True) -> Tensor:
    """Cross-entropy of picking each left row's partner among all right rows."""
    if cosine:
        left, right = functional.normalize(left), functional.normalize(right)
    left = left / temperature
    return log_partition(left, right, torch.full_like(left[:, 0], 1 / len(left))) - dot(left, right).mean()


def log_partition(left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
    """weights @ logsumexp(left @ right.T, dim=1), without holding that matrix."""
    return _LogPartition.apply(left.float(), right.float(), weights.float())


class _LogPartition(torch.autograd.Function):
    """The result is one number, so both gradients are taken while each block of logits is at hand."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        size = max(_LOGITS_A_BLOCK * (256 if left.is_cuda else 1) // len(right), 32)
        total, for_left, for_right = left.new_zeros(()), [], right.new_zeros(right.T.shape)
        with torch.autocast(left.device.type, enabled=False):
            for rows, row_weights in zip(left.split(size), weights.split(size), strict=True):
                logits = rows @ right.T
                peak = logits.amax(1, keepdim=True)
                odds = logits.sub_(peak).exp_()
                sums = odds.sum(1, keepdim=True)
                total += row_weights @ (peak + sums.log()).squeeze(1)
                scale = row_weights[:, None] / sums
                for_left.append(scale * (odds @ right))
                for_right.addmm_((scale * rows).T, odds)
        ctx.save_for_backward(torch.cat(for_left), for_right.T)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        for_left, for_right = ctx.saved_tensors
        return gradient * for_left, gradient * for_right, None


def two_way_contrast(left: Tensor, right: Tensor, temperature: Tensor, *, with_positive: bool = True) -> Tensor:
    """Cross-entropy of matching unit rows from left to right, plus that from right to left."""
    # Bounded logits cannot overflow, so one exponential serves both directions.
    scaled = left.float() / temperature.clamp(min=MIN_TEMPERATURE)
    logits = (scaled @ right.T.float()).float()
    weights = (logits if with_positive else logits.fill_diagonal_(-torch.inf)).exp_()
    return weights.sum(1).log().mean() + weights.sum(0).log().mean() - 2 * dot(scaled, right).mean()
