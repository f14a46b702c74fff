"""Brings features of extreme size into a range in which their principal components mean something."""

from typing import NamedTuple

import torch
from torch import Tensor

_EXTREME = 1000  # times the usual size
_FINE_SIZES = 1e-4, 1e4


class Moderated(NamedTuple):
    features: Tensor
    scales: Tensor  # by which each column was multiplied


def moderated(features: Tensor, present: Tensor) -> Moderated:
    """Clips outliers, shrinks columns that dwarf the rest, and rescales a table that is tiny or huge throughout.

    Ordinary features come back as the same tensor. Otherwise rows that are not `present` get the new mean.
    """
    row_peaks = _peaks(features, 1)[present]
    limit = _usual(row_peaks)
    rows = features
    if (row_peaks > _EXTREME * limit).any():
        rows = features.where(features.abs() <= _EXTREME * limit, limit * features.sign()) * present[:, None]
    peaks = _peaks(rows, 0)
    size = _usual(peaks)
    scales = torch.where(peaks > _EXTREME * size, size / peaks, 1)
    if not _FINE_SIZES[0] < size < _FINE_SIZES[1]:
        scales /= size
    if rows is not features or (scales != 1).any():
        rows = rows * scales
        rows[~present] = rows[present].mean(0)
    return Moderated(rows, scales)


def _peaks(features: Tensor, dim: int) -> Tensor:
    return torch.maximum(features.amax(dim), -features.amin(dim))


def _usual(sizes: Tensor) -> float:
    """The upper quartile, so that neither a few huge sizes nor many tiny ones decide."""
    sizes = sizes[sizes >= torch.finfo(sizes.dtype).tiny]
    return float(sizes.quantile(0.75, interpolation="lower")) if len(sizes) else 1.0
