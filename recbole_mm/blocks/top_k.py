"""The best few of many scores."""

import torch
from torch import Tensor

_GROUP = 16


def products(few: Tensor, many: Tensor) -> Tensor:
    """few @ many.T, laid out by columns: a wide result halves the speed of the CPU's product."""
    return (many @ few.T).T


def top_k(scores: Tensor, k: int, *, ordered: bool = True) -> Tensor:
    """The columns of each row's `k` highest scores, best first.

    Selection is slow and a maximum is fast, so columns are put in groups: the `k` best lie in the
    `k` groups with the highest maxima.
    """
    n_rows, n_columns = scores.shape
    n_groups = n_columns // _GROUP
    if n_groups < 4 * k:
        return scores.topk(k, sorted=ordered).indices
    grouped = n_groups * _GROUP
    if scores.is_contiguous():
        maxima = scores[:, :grouped].unflatten(1, (_GROUP, n_groups)).amax(1)
    else:
        maxima = scores.T[:grouped].unflatten(0, (_GROUP, n_groups)).amax(0).T.contiguous()
    best_groups = top_k(maxima, k, ordered=False)
    members = best_groups[:, None] + torch.arange(0, grouped, n_groups, device=scores.device)[:, None]
    ungrouped = torch.arange(grouped, n_columns, device=scores.device).expand(n_rows, -1)
    candidates = torch.cat([members.flatten(1), ungrouped], dim=1)
    return candidates.gather(1, scores.gather(1, candidates).topk(k, sorted=ordered).indices)
