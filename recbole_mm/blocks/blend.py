"""Adds up several scores with weights fitted on held-out pairs. The sum is still one inner product."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.top_k import products

Part = tuple[Tensor, Tensor]  # user vectors and item vectors

_USERS, _CANDIDATES = 4000, 300
_MAX_STEPS = 20
_PULL = 0.05  # towards the starting weights; it matters only when very few pairs are held out


def joined(parts: Sequence[Part], weights: Tensor) -> Part:
    users = torch.cat([weight * users for weight, (users, _) in zip(weights, parts, strict=True)], dim=1)
    return users, torch.cat([items for _, items in parts], dim=1)


def fitted(parts: Sequence[Part], start: Tensor, seen: sparse.csr_matrix, held_out: sparse.csr_matrix) -> Tensor:
    """The weights of a softmax that best picks each user's held-out items from those that `start` ranks first."""
    users = np.flatnonzero(held_out.getnnz(axis=1))
    users, scorer = users[:: -(-len(users) // _USERS)], Scorer(*joined(parts, start))
    scores, targets, barred = [], [], []
    for rows in (users[block] for block in scorer.blocks(len(users))):
        top, blended = scorer.best(rows, seen[rows], _CANDIDATES, torch.arange(1, device=start.device))
        wanted = torch.from_numpy(held_out[rows].toarray()).to(start).gather(1, top) * blended.isfinite()
        found = wanted.any(1)
        top, active = top[found], torch.from_numpy(rows).to(start.device)[found]
        scores.append(torch.stack([products(left[active], right).gather(1, top) for left, right in parts], dim=2))
        targets.append((wanted / wanted.new_tensor(held_out[rows].getnnz(axis=1))[:, None])[found])
        barred.append(blended[found].isinf())
    return _newton(torch.cat(scores).double(), torch.cat(targets).double(), torch.cat(barred), start.double()).float()


def _newton(scores: Tensor, targets: Tensor, barred: Tensor, start: Tensor) -> Tensor:
    """The loss is convex in the few weights, so Newton steps that are halved until it falls find its minimum."""
    weights, mass = start, targets.sum(1, keepdim=True)

    def loss(weights: Tensor) -> Tensor:
        surprise = -(scores @ weights).masked_fill(barred, -torch.inf).log_softmax(1).masked_fill(barred, 0)
        return (targets * surprise).sum() + _PULL / 2 * (weights - start).square().sum()

    for _ in range(_MAX_STEPS):
        odds = (scores @ weights).masked_fill(barred, -torch.inf).softmax(1)
        centred = (scores - odds[:, None] @ scores).flatten(0, 1)
        slope = _PULL * (weights - start) - targets.ravel() @ centred
        curve = centred.T @ (centred * (odds * mass).view(-1, 1)) + _PULL * torch.eye(len(start), device=start.device)
        step, before = torch.linalg.solve(curve, slope), loss(weights)
        if slope @ step <= 1e-6 * mass.sum():
            break
        while loss(weights - step) > before:
            step /= 2
        weights = weights - step
    return weights
