"""Adds up several scores with weights fitted on held-out pairs. The sum is still one inner product."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.top_k import products

_USERS, _CANDIDATES = 4000, 300
_MAX_STEPS = 20
_PULL = 0.05  # towards the starting weights; it matters only when very few pairs are held out


class Part(nn.Module):
    """The score <users[u], items[i]> times <traits[i], w>, so that its weight may depend on the item."""

    users: Tensor
    items: Tensor
    traits: Tensor

    def __init__(self, users: Tensor, items: Tensor, traits: Tensor | None = None) -> None:
        super().__init__()
        traits = torch.ones_like(items[:, :1]) if traits is None else traits
        for name, rows in {"users": users, "items": items, "traits": traits}.items():
            self.register_buffer(name, rows, persistent=False)

    def terms(self, users: Tensor, items: Tensor) -> Tensor:
        """What each weight multiplies, for these users and each one's row of items."""
        return products(self.users[users], self.items).gather(1, items)[..., None] * self.traits[items]


def joined(parts: Sequence[Part], weights: Tensor) -> tuple[Tensor, Tensor]:
    by_part = weights.split([part.traits.shape[1] for part in parts])
    items = [part.items * (part.traits @ own)[:, None] for part, own in zip(parts, by_part, strict=True)]
    return torch.cat([part.users for part in parts], dim=1), torch.cat(items, dim=1)


def fitted(parts: Sequence[Part], start: Tensor, seen: sparse.csr_matrix, held_out: sparse.csr_matrix) -> Tensor:
    """The weights of a softmax that best picks each user's held-out items from those that `start` ranks first."""
    users = np.flatnonzero(held_out.getnnz(axis=1))
    users, scorer = users[:: -(-len(users) // _USERS)], Scorer(*joined(parts, start))
    scores, targets, masked = [], [], []
    for rows in (users[block] for block in scorer.blocks(len(users))):
        top, blended = scorer.best(rows, seen[rows], _CANDIDATES, torch.arange(1, device=start.device))
        wanted = torch.from_numpy(held_out[rows].toarray()).to(start).gather(1, top) * blended.isfinite()
        found = wanted.any(1)
        top, active = top[found], torch.from_numpy(rows).to(start.device)[found]
        scores.append(torch.cat([part.terms(active, top) for part in parts], dim=2))
        targets.append((wanted / wanted.new_tensor(held_out[rows].getnnz(axis=1))[:, None])[found])
        masked.append(blended[found].isinf())
    return _newton(torch.cat(scores).double(), torch.cat(targets).double(), torch.cat(masked), start.double()).float()


def _newton(scores: Tensor, targets: Tensor, masked: Tensor, start: Tensor) -> Tensor:
    """The loss is convex in the few weights, so Newton steps that are halved until it falls find its minimum."""
    weights, mass = start, targets.sum(1, keepdim=True)

    def loss(weights: Tensor) -> Tensor:
        negative_log_likelihood = (
            -(scores @ weights).masked_fill(masked, -torch.inf).log_softmax(1).masked_fill(masked, 0)
        )
        return (targets * negative_log_likelihood).sum() + _PULL / 2 * (weights - start).square().sum()

    for _ in range(_MAX_STEPS):
        odds = (scores @ weights).masked_fill(masked, -torch.inf).softmax(1)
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
