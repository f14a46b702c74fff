"""Losses as plain functions of batches of vectors."""

import torch
from torch import Tensor
from torch.nn import functional

MIN_TEMPERATURE = 0.02


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1)


def bpr(users: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The mean of -log sigmoid(s(u, i) - s(u, j))."""
    return -functional.logsigmoid(dot(users, positives - negatives)).mean()


def squared_norm(*batches: Tensor) -> Tensor:
    """Half the squared length of every row, summed, per row of one batch."""
    return torch.stack([batch.square().sum() for batch in batches]).sum() / (2 * len(batches[0]))


def two_way_contrast(left: Tensor, right: Tensor, temperature: Tensor, *, with_positive: bool = True) -> Tensor:
    """Cross-entropy of matching unit rows from left to right, plus that from right to left."""
    # Bounded logits cannot overflow, so one exponential serves both directions.
    scaled = left.float() / temperature.clamp(min=MIN_TEMPERATURE)
    logits = (scaled @ right.T.float()).float()
    weights = (logits if with_positive else logits.fill_diagonal_(-torch.inf)).exp_()
    return weights.sum(1).log().mean() + weights.sum(0).log().mean() - 2 * dot(scaled, right).mean()
