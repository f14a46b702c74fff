"""Scores for users whom training never saw, so that no list comes from an untrained vector."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from recbole_mm.blocks import backend
from recbole_mm.blocks.scorer import FoldedIn, Popularity, Scorer

_RIDGE = 1e-3
_USERS_AT_ONCE = 4096  # so that no table of all users is copied in double precision


def popularity_scores(counts: np.ndarray, n_items: int) -> np.ndarray:
    """Falls from 1 to 0 with an item's place by count. It has no ties, so lists of any length agree."""
    places = np.argsort(np.argsort(-np.pad(counts, (0, n_items - len(counts))), kind="stable"))
    return 1 - places / n_items


def _trained_users(train: sparse.csr_matrix) -> list[np.ndarray]:
    """Their rows, in blocks."""
    rows = np.flatnonzero(train.getnnz(axis=1))
    return np.split(rows, range(_USERS_AT_ONCE, len(rows), _USERS_AT_ONCE))


def user_spread(scorer: Scorer, train: sparse.csr_matrix) -> np.ndarray:
    """A root of the trained users' covariance. What all users share, such as a weight on popularity, drops out."""
    users, blocks = backend.to_numpy(scorer.users), _trained_users(train)
    count = sum(map(len, blocks))
    mean = sum(users[rows].sum(axis=0, dtype=np.float64) for rows in blocks) / count
    centred = (users[rows] - mean for rows in blocks)
    variances, axes = np.linalg.eigh(sum(block.T @ block for block in centred) / count)
    return (axes * np.sqrt(variances.clip(min=0))).astype(np.float32)


class FoldIn:
    """Gives such a user the vector of trained users with like histories, or else the popular items."""

    def __init__(self, scorer: Scorer, train: sparse.csr_matrix, stored_map: np.ndarray | None = None) -> None:
        """`stored_map` is what `to_user` gave when the run was written."""
        self.scorer, self.train, self._stored_map = scorer, train, stored_map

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
            folded_in=FoldedIn(rows, backend.to_numpy(visitors.users)),
            histories=self.train + sparse.diags(cold.astype(np.float32)) @ histories[:, : self.train.shape[1]],
            popularity=visitors.popularity._replace(users=popular),
        )

    def visitors(self, histories: sparse.csr_matrix) -> Scorer:
        """A scorer whose users are the rows of `histories`. These may have columns for added items."""
        histories = self._informative_part(histories)
        users = np.zeros((histories.shape[0], self.scorer.users.shape[1]), np.float32)
        if histories.nnz:
            users = self._summaries(histories) @ self.to_user
        popularity = Popularity(histories.getnnz(axis=1) == 0, self.popularity)
        users, histories = backend.like(users, self.scorer.users), histories[:, : self.train.shape[1]]
        return replace(self.scorer, users=users, histories=histories, popularity=popularity)

    def moved(
        self, rows: np.ndarray, vectors: np.ndarray, before: sparse.csr_matrix, after: sparse.csr_matrix
    ) -> np.ndarray:
        """The `vectors` of the users `rows`, moved as their fold-in moves when their histories grow."""
        before, after = self._informative_part(before), self._informative_part(after)
        old, new = (self._summaries(histories) @ self.to_user for histories in (before, after))
        # Without an earlier item there is no fold-in to move from. A profile then counts as much as the new items.
        profiled = np.zeros(len(rows), bool) if self.scorer.profiled is None else self.scorer.profiled[rows]
        first = np.where(profiled[:, None], (vectors + new) / 2, new)
        return np.where(before.getnnz(axis=1)[:, None] > 0, vectors + (new - old), first)

    def _informative_part(self, histories: sparse.csr_matrix) -> sparse.csr_matrix:
        histories = histories.astype(np.float32)  # a copy, whose product does not widen the items' table
        histories.data *= self.informative[histories.indices]
        histories.eliminate_zeros()
        return histories

    @cached_property
    def informative(self) -> np.ndarray:
        """Whether each item's vector says anything. A model without content learns only the items that it trains on."""
        known = np.ones(len(self.scorer.items), bool)
        if self.scorer.stock:
            known[: self.train.shape[1]] = self.train.getnnz(axis=0) > 0
        return known

    @cached_property
    def popularity(self) -> np.ndarray:
        """By training interactions."""
        return popularity_scores(self.train.getnnz(axis=0), len(self.scorer.items))

    def _summaries(self, histories: sparse.csr_matrix) -> np.ndarray:
        """The mean vector of each history's items, and a constant."""
        sums = histories @ backend.to_numpy(self.scorer.items[: histories.shape[1]])
        means = sums / np.maximum(histories @ np.ones(histories.shape[1]), 1)[:, None]
        return np.pad(means.astype(np.float32), ((0, 0), (0, 1)), constant_values=1)

    @cached_property
    def to_user(self) -> np.ndarray:
        """The ridge regression of the trained users' vectors on their histories' summaries."""
        if self._stored_map is not None:
            return self._stored_map
        users, width = backend.to_numpy(self.scorer.users), self.scorer.users.shape[1]
        gram, moments = np.zeros((width + 1, width + 1)), np.zeros((width + 1, width))
        for rows in _trained_users(self.train):
            summaries = self._summaries(self.train[rows]).astype(np.float64)
            gram += summaries.T @ summaries
            moments += summaries.T @ users[rows].astype(np.float64)
        slopes = np.arange(width)  # the constant has no penalty
        gram[slopes, slopes] += _RIDGE * gram[slopes, slopes].sum() / max(width, 1) + 1e-12
        return np.linalg.solve(gram, moments).astype(np.float32)
