"""Finds the ids that a batch repeats, so that each is computed once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Distinct(NamedTuple):
    ids: Tensor
    first: Tensor  # where each stands in the batch
    counts: Tensor
    position: Tensor  # of each entry of the batch, among `ids`

    @property
    def shares(self) -> Tensor:
        """Weights for a mean over the distinct ids."""
        return self.counts.sign() / self.counts.count_nonzero()


def distinct(ids: Tensor) -> Distinct:
    return exact_distinct(ids) if ids.is_cpu else padded_distinct(ids)


def exact_distinct(ids: Tensor) -> Distinct:
    values, first, position, counts = map(torch.from_numpy, np.unique(ids.numpy(), True, True, True))
    return Distinct(values, first, counts, position)


def padded_distinct(ids: Tensor) -> Distinct:
    """The repeats stay, with a count of 0: to learn how many there are would wait for the device."""
    values, first = ids.sort(stable=True)
    position = torch.searchsorted(values, ids.contiguous())
    return Distinct(values, first, torch.zeros_like(ids).index_add_(0, position, torch.ones_like(ids)), position)


def every(ids: Tensor) -> Distinct:
    """Each entry on its own, repeated or not."""
    places = torch.arange(len(ids), device=ids.device)
    return Distinct(ids, places, torch.ones_like(ids), places)
