"""A trained model reduced to arrays, and the lists that they give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from recbole_mm.blocks import backend
from recbole_mm.blocks.backend import Array
from recbole_mm.blocks.top_k import products, top_k

Similarities: TypeAlias = "sparse.csr_matrix | np.ndarray"
_BLOCK = 256  # with fewer users, the time goes into reading the item vectors; odd numbers are slow too
_MOST_SCORES, _FEWEST = 2**26, 16  # so a block of a very large catalogue has fewer users, in steps of this many


class Popularity(NamedTuple):
    users: np.ndarray  # whether nothing is known of each user
    scores: np.ndarray  # what those users get in place of the model's


class FoldedIn(NamedTuple):
    """Vectors that stand in for some users' own. They are kept apart, so that a memory-mapped table is not copied."""

    rows: np.ndarray  # ascending
    vectors: np.ndarray


@dataclass(frozen=True)
class Scorer:
    """s(u, i) = <users[u], items[i]> + the sum of similarities[a, i] over the items a of histories[u].

    `users` and `items` are both tensors or both NumPy arrays, and scores come as the same.
    """

    users: Array
    items: Array
    histories: sparse.csr_matrix | None = None
    similarities: "Similarities | None" = None
    stock: bool = False  # like RecBole's own models, it knows no content, and equal scores fall as they do there
    profiled: np.ndarray | None = None  # whether each user's vector comes from a profile, and needs no training row
    popularity: Popularity | None = None
    folded_in: FoldedIn | None = None

    @property
    def is_product(self) -> bool:
        return self.similarities is None

    @property
    def ranks_repeats(self) -> bool:
        """Whether `histories` holds the order of each user's own items, as in BuyAgain, and not the training pairs."""
        return self.similarities is not None and self.profiled is not None

    def untrained_users(self, train: sparse.csr_matrix) -> np.ndarray:
        untrained = train.getnnz(axis=1) == 0
        untrained[0] = False  # padding
        return untrained if self.profiled is None else untrained & ~self.profiled

    def user_vectors(self, rows: np.ndarray) -> Array:
        vectors = self.users[rows]
        if self.folded_in and len(places := np.flatnonzero(np.isin(rows, self.folded_in.rows))):
            folded = self.folded_in.vectors[np.searchsorted(self.folded_in.rows, rows[places])]
            vectors[places] = backend.like(folded, vectors)
        return vectors

    def scores(self, rows: np.ndarray) -> Array:
        scores = products(self.user_vectors(rows), self.items)
        if self.similarities is not None and self.histories is not None:
            sums = self.histories[rows] @ self.similarities
            scores += backend.like(sums.toarray() if sparse.issparse(sums) else sums, scores)
        if self.popularity and self.popularity.users[rows].any():
            scores[np.flatnonzero(self.popularity.users[rows])] = backend.like(self.popularity.scores, scores)
        return scores

    def pair_scores(self, users: np.ndarray, items: Array) -> Array:
        """The score of each user for the item beside it."""
        distinct, rows = np.unique(users, return_inverse=True)
        return self.scores(distinct)[rows, items]

    def masked_scores(self, rows: np.ndarray, hidden: sparse.csr_matrix, masked: Array) -> Array:
        """The items in a user's row of `hidden` score -inf, and the `masked` items do so for everyone."""
        scores = self.scores(rows)
        backend.fill_columns(scores, masked, -np.inf)
        scores[np.arange(len(rows)).repeat(np.diff(hidden.indptr)), hidden.indices.astype(np.int64)] = -np.inf
        return scores

    def best(self, rows: np.ndarray, hidden: sparse.csr_matrix, k: int, masked: Array) -> tuple[Array, Array]:
        """Each row's best items by `masked_scores`, and their scores."""
        scores = self.masked_scores(rows, hidden, masked)
        columns = (backend.largest if self.stock else top_k)(scores, min(k, scores.shape[1]))
        return columns, backend.gather(scores, columns)

    def blocks(self, n_rows: int, scores_at_once: int = 2_000_000) -> list[slice]:
        size = _BLOCK * max(scores_at_once // len(self.items) // _BLOCK, 1)
        size = min(size, _FEWEST * max(max(scores_at_once, _MOST_SCORES) // len(self.items) // _FEWEST, 1))
        return [slice(start, start + size) for start in range(0, n_rows, size)]

    def converted(self, convert: Callable[[Array], Array]) -> "Scorer":
        """With `convert` applied to the users' and the items' vectors."""
        return replace(self, users=convert(self.users), items=convert(self.items))

    def cpu(self) -> "Scorer":
        return self.converted(lambda tensor: tensor.detach().float().cpu())

    def with_items_of(self, other: "Scorer", first: int) -> "Scorer":
        """Adds the items that `other` has from the number `first` on."""
        similarities = None if other.similarities is None else other.similarities[:, first:]
        return self.with_items(backend.to_numpy(other.items[first:]), similarities)

    def with_items(self, vectors: Array, similarities: "Similarities | None" = None) -> "Scorer":
        """`similarities` has a column for each further item."""
        if sparse.issparse(self.similarities):
            similarities = sparse.hstack([self.similarities, sparse.csr_matrix(similarities)], format="csr")
        elif self.similarities is not None and similarities is not None:
            similarities = np.hstack([self.similarities, similarities])
        return replace(self, items=backend.library(vectors).vstack([self.items, vectors]), similarities=similarities)
