"""Dropout and noise for whole tables, where drawing the random numbers would otherwise take most of a step."""

import torch
from torch import Tensor

_LEVELS = 2**16


def _draws(like: Tensor) -> Tensor:
    """Uniform whole numbers from -2^15, in float32. Four are cut from each 64-bit draw."""
    words = torch.empty(-(-like.numel() // 4), dtype=torch.int64, device=like.device).random_(-(2**63), None)
    return words.view(torch.int16)[: like.numel()].view(like.shape).float()


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """`functional.dropout`, with the rate rounded down to a multiple of 2^-16."""
    dropped = int(rate * _LEVELS)
    if not (training and dropped):
        return values
    return values * _draws(values).ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))


def perturbed(rows: Tensor, length: float) -> Tensor:
    """SimGCL's noise: each row moves away from zero, by `length` in a random direction."""
    noise = _draws(rows).add_((_LEVELS + 1) / 2)
    return rows.addcmul(rows.detach().sign(), noise.div_(noise.norm(dim=1, keepdim=True)), value=length)
