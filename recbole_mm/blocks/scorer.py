"""A trained model reduced to arrays, and the lists that they give."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_mm.blocks.top_k import products, top_k

Similarities: TypeAlias = "sparse.csr_matrix | np.ndarray"
_BLOCK = 256  # with fewer users, the time goes into reading the item vectors; odd numbers are slow too


class Popularity(NamedTuple):
    users: np.ndarray  # whether nothing is known of each user
    scores: Tensor  # what those users get in place of the model's


@dataclass(frozen=True)
class Scorer:
    """s(u, i) = <users[u], items[i]> + the sum of similarities[a, i] over the items a of histories[u]."""

    users: Tensor
    items: Tensor
    histories: sparse.csr_matrix | None = None
    similarities: "Similarities | None" = None
    stock: bool = False  # of one of RecBole's models: it knows no content, and equal scores fall as they do there
    profiled: np.ndarray | None = None  # whether each user's vector comes from a profile, and needs no training row
    popularity: Popularity | None = None

    def untrained_users(self, train: sparse.csr_matrix) -> np.ndarray:
        untrained = train.getnnz(axis=1) == 0
        untrained[0] = False  # padding
        return untrained if self.profiled is None else untrained & ~self.profiled

    def scores(self, rows: np.ndarray) -> Tensor:
        scores = products(self.users[torch.from_numpy(rows)], self.items)
        if self.similarities is not None and self.histories is not None:
            sums = self.histories[rows] @ self.similarities
            scores.add_(torch.as_tensor(sums.toarray() if sparse.issparse(sums) else sums).to(scores))
        if self.popularity and self.popularity.users[rows].any():
            scores[np.flatnonzero(self.popularity.users[rows])] = self.popularity.scores.to(scores)
        return scores

    def best(self, rows: np.ndarray, hidden: sparse.csr_matrix, k: int, masked: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's best items and scores. `hidden` has a row for each; a hidden or masked item scores -inf."""
        scores = self.scores(rows).index_fill_(1, masked, -torch.inf)
        scores[np.arange(len(rows)).repeat(np.diff(hidden.indptr)), hidden.indices] = -torch.inf
        k = min(k, scores.shape[1])
        columns = scores.topk(k).indices if self.stock else top_k(scores, k)
        return columns, scores.gather(1, columns)

    def blocks(self, n_rows: int, scores_at_once: int = 2_000_000) -> list[slice]:
        size = _BLOCK * max(scores_at_once // len(self.items) // _BLOCK, 1)
        return [slice(start, start + size) for start in range(0, n_rows, size)]

    def cpu(self) -> "Scorer":
        return replace(self, users=self.users.detach().float().cpu(), items=self.items.detach().float().cpu())

    def with_items(self, vectors: Tensor, similarities: "Similarities | None" = None) -> "Scorer":
        """`similarities` has a column for each further item."""
        if sparse.issparse(self.similarities):
            similarities = sparse.hstack([self.similarities, sparse.csr_matrix(similarities)], format="csr")
        elif self.similarities is not None and similarities is not None:
            similarities = np.hstack([self.similarities, similarities])
        return replace(self, items=torch.cat([self.items, vectors]), similarities=similarities)
