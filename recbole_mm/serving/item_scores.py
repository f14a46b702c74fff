"""How alike two items are: the correlation of their scores across users, or else the model's own similarities."""

from functools import cached_property

import numpy as np
from scipy import sparse

from recbole_mm.blocks.fold_in import user_spread
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.top_k import products

_ITEMS_AT_ONCE = 4096


class ItemScores:
    def __init__(self, scorer: Scorer, train: sparse.csr_matrix, stored_spread: np.ndarray | None) -> None:
        self.scorer, self.train, self._stored_spread = scorer, train, stored_spread

    def prepare(self) -> None:
        if self.scorer.items.shape[1]:
            _ = self._deviations

    def scores(self, items: np.ndarray) -> np.ndarray:
        """A row over the catalogue for each of these items."""
        if not self.scorer.items.shape[1]:
            return self._similarities(items)
        # Only the queries are mapped, so that no second table of items is held.
        queries = self.scorer.items[items] @ self._spread / self._deviations[items, None] @ self._spread.T
        scores = products(queries, self.scorer.items)
        scores /= self._deviations
        return scores

    def _similarities(self, items: np.ndarray) -> np.ndarray:
        matrix = self.scorer.similarities
        assert matrix is not None
        scores, added = np.zeros((len(items), matrix.shape[1]), np.float32), items >= matrix.shape[0]
        scores[~added] = _dense(matrix[items[~added]])
        if added.any():  # such an item has a column and no row
            scores[added, : matrix.shape[0]] = _dense(matrix[:, items[added]]).T
        return scores

    @cached_property
    def _spread(self) -> np.ndarray:
        return user_spread(self.scorer, self.train) if self._stored_spread is None else self._stored_spread

    @cached_property
    def _deviations(self) -> np.ndarray:
        """The standard deviation of each item's scores."""
        items = self.scorer.items
        blocks = (items[start : start + _ITEMS_AT_ONCE] for start in range(0, len(items), _ITEMS_AT_ONCE))
        return np.concatenate([np.linalg.norm(block @ self._spread, axis=1) for block in blocks]).clip(min=1e-12)


def _dense(matrix: "sparse.spmatrix | np.ndarray") -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
