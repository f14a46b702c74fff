"""Finds negatives among items that a batch shares."""

import torch
from scipy import sparse
from torch import Tensor


def interacted(pairs: sparse.csr_matrix, users: Tensor, items: Tensor) -> Tensor:
    """Users x items: whether each has each in `pairs`."""
    table = pairs[users.cpu().numpy()][:, items.cpu().numpy()].astype(bool).toarray()
    return torch.from_numpy(table).to(users.device)


@torch.no_grad()
def hardest(scores: Tensor, masked: Tensor, count: int, skip: int) -> tuple[Tensor, Tensor]:
    """Each row's highest columns after its top `skip`, and which of them count: a masked one never does."""
    best = scores.masked_fill(masked, -torch.inf).topk(min(skip + count, scores.shape[1]))
    return best.indices[:, skip:], best.values[:, skip:].isfinite()
