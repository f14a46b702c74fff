"""Dropout and noise for whole tables, where drawing the random numbers would otherwise take most of a step."""

import torch
from torch import Tensor

_LEVELS = 2**16


def _draws(like: Tensor) -> Tensor:
    """Uniform whole numbers from -2^15. Cutting four from a 64-bit draw is several times as fast as `rand`."""
    words = like.new_empty(-(-like.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.int16)[: like.numel()].view(like.shape)


def dropout_mask(values: Tensor, rate: float) -> Tensor:
    """Zeros and ones like `values`. The share of zeros is `rate`, rounded down to a multiple of 2^-16."""
    return _draws(values).ge_(int(rate * _LEVELS) - _LEVELS // 2).to(values.dtype)


def dropout(values: Tensor, rate: float, training: bool = True) -> Tensor:
    return values * dropout_mask(values, rate).div_(1 - rate) if training and rate else values


def perturbed(rows: Tensor, length: float) -> Tensor:
    """SimGCL's noise: each row moves away from zero, by `length` in a random direction."""
    noise = _draws(rows).float().add_((_LEVELS + 1) / 2)
    return rows.addcmul(rows.detach().sign(), noise.div_(noise.norm(dim=1, keepdim=True)), value=length)
