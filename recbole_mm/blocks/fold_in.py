"""Scores for users whom training never saw, so that no list comes from an untrained vector."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from recbole_mm.blocks.scorer import Popularity, Scorer

_RIDGE = 1e-3


class FoldIn:
    """Gives such a user the vector of trained users with like histories, or else the popular items."""

    def __init__(self, scorer: Scorer, train: sparse.csr_matrix) -> None:
        self.scorer, self.train = scorer, train

    def cold_users(self, histories: sparse.csr_matrix) -> Scorer:
        """The scorer, with each user who has no training row folded in from their row of `histories`."""
        cold = self.scorer.untrained_users(self.train)
        if not cold.any():
            return self.scorer
        rows = np.flatnonzero(cold)
        visitors = self.visitors(histories[rows])
        assert visitors.popularity
        popular = np.zeros_like(cold)
        popular[rows] = visitors.popularity.users
        return replace(
            self.scorer,
            users=self.scorer.users.index_copy(0, torch.from_numpy(rows).to(visitors.users.device), visitors.users),
            histories=self.train + sparse.diags(cold.astype(np.float32)) @ histories[:, : self.train.shape[1]],
            popularity=visitors.popularity._replace(users=popular),
        )

    def visitors(self, histories: sparse.csr_matrix) -> Scorer:
        """A scorer whose users are the rows of `histories`. These may have columns for added items."""
        histories = sparse.csr_matrix(histories.multiply(self.informative[: histories.shape[1]]))
        histories.eliminate_zeros()
        users = self.scorer.users.new_zeros(histories.shape[0], self.scorer.users.shape[1])
        if histories.nnz:
            users = (self._summaries(histories) @ self._to_user).to(users)
        popularity = Popularity(histories.getnnz(axis=1) == 0, self._popularity)
        return replace(self.scorer, users=users, histories=histories[:, : self.train.shape[1]], popularity=popularity)

    @cached_property
    def informative(self) -> np.ndarray:
        """Whether each item's vector says anything. A model without content learns only the items that it trains on."""
        known = np.ones(len(self.scorer.items), bool)
        if self.scorer.stock:
            known[: self.train.shape[1]] = self.train.getnnz(axis=0) > 0
        return known

    @cached_property
    def _popularity(self) -> Tensor:
        """Falls from 1 to 0 with an item's place by training count. It has no ties, so lists of any length agree."""
        counts = np.zeros(len(self.scorer.items))
        counts[: self.train.shape[1]] = self.train.getnnz(axis=0)
        places = np.argsort(np.argsort(-counts, kind="stable"))
        return torch.from_numpy(1 - places / len(places)).to(self.scorer.items)

    def _summaries(self, histories: sparse.csr_matrix) -> Tensor:
        """The mean vector of each history's items, and a constant."""
        sums = histories @ self.scorer.items[: histories.shape[1]].float().cpu().numpy()
        means = sums / np.maximum(histories.getnnz(axis=1), 1)[:, None]
        return functional.pad(torch.from_numpy(means).float(), (0, 1), value=1)

    @cached_property
    def _to_user(self) -> Tensor:
        """The ridge regression of the trained users' vectors on their histories' summaries."""
        active = np.flatnonzero(self.train.getnnz(axis=1))
        summaries = self._summaries(self.train[active]).double()
        gram = summaries.T @ summaries
        gram.diagonal()[:-1] += _RIDGE * gram.diagonal()[:-1].mean() + 1e-12
        return torch.linalg.solve(gram, summaries.T @ self.scorer.users.cpu()[active].double()).float()
