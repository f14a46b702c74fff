"""Each row's nearest neighbours, found in blocks of rows so that no square matrix is held. Row 0 is padding."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from recbole_mm.blocks.top_k import products, top_k

_BLOCK_ROWS = 256


class Neighbours(NamedTuple):
    """Rows x k, best first. A slot without a neighbour has column 0 and score 0."""

    columns: Tensor
    scores: Tensor

    @classmethod
    def empty(cls, n_rows: int, k: int, like: Tensor) -> "Neighbours":
        """Made at once: small results kept from each block would pin the blocks' freed memory, gigabytes of it."""
        return cls(like.new_empty(n_rows, k, dtype=torch.long), like.new_empty(n_rows, k))

    def without_masked(self) -> "Neighbours":
        masked = self.scores.isinf()
        masked[0] = True
        return Neighbours(self.columns.masked_fill(masked, 0), self.scores.masked_fill(masked, 0))

    def graph(self, *, weighted: bool) -> sparse.csr_matrix:
        """The directed graph, with ones or with the scores; a negative score counts as no edge."""
        columns = self.columns.cpu().numpy()
        weights = self.scores.detach().cpu().numpy().clip(min=0) if weighted else np.ones(columns.shape, np.float32)
        rows, slots = np.nonzero(weights * (columns > 0))
        return sparse.csr_matrix((weights[rows, slots], (rows, columns[rows, slots])), (len(columns),) * 2)

    def symmetric(self) -> "Neighbours":
        """`graphs.normalised`, with gradient."""
        weights = self.scores.relu()
        scale = weights.sum(1, keepdim=True).clamp(min=1e-7).rsqrt()
        return Neighbours(self.columns, weights * scale * functional.embedding(self.columns, scale).squeeze(2))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(self.columns, dense, per_sample_weights=self.scores, mode="sum")


@torch.no_grad()
def best(scores_of: Callable[[slice], Tensor], n_rows: int, k: int) -> Neighbours:
    """`scores_of` gives a fresh block of rows of the square matrix; minus infinity masks a pair."""
    found = Neighbours.empty(n_rows, min(k, n_rows - 1), scores_of(slice(0, 1)))
    for rows in (slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS)):
        block = scores_of(rows)
        block[:, 0] = -torch.inf
        found.columns[rows] = top_k(block, found.columns.shape[1])
        found.scores[rows] = block.gather(1, found.columns[rows])
    return found.without_masked()


def by_cosine(vectors: Tensor, k: int) -> Neighbours:
    """A row takes part itself, so it is normally its own first neighbour."""
    vectors = vectors.detach()
    scale = 1 / vectors.norm(dim=1, keepdim=True).clamp(min=1e-12)
    return best(lambda rows: products(vectors[rows] * scale[rows], vectors).mul_(scale.T), len(vectors), k)


def has_content(features: Tensor) -> Tensor:
    """Which items have this modality. The others were filled with the same vector as the padding."""
    return torch.cat([(block != features[0]).any(1) for block in features.split(_BLOCK_ROWS)])


def presence(modalities: Iterable[Tensor]) -> Tensor:
    """`has_content`, as modalities x items."""
    return torch.stack([has_content(features) for features in modalities])


def among(present: Tensor, k: int, search: Callable[[Tensor | slice], Neighbours]) -> Neighbours:
    """The neighbours that `search` finds among the rows that it is given: the padding and those that are `present`.

    Any other row gets only a self-loop. Such rows are all alike, so they would otherwise make a few of them hubs.
    """
    if present[1:].all():
        return search(slice(None))
    columns = present.new_zeros(len(present), min(k, len(present) - 1), dtype=torch.long)
    columns[:, 0] = torch.arange(len(present), device=present.device)
    scores = (columns > 0).float()
    if present[1:].any():
        rows = functional.pad(1 + present[1:].nonzero().squeeze(1), (1, 0))
        found = search(rows)
        slots = slice(found.columns.shape[1])
        columns[rows, slots], scores[rows, slots] = rows[found.columns], found.scores.float()
    return Neighbours(columns, scores)


def with_gradient(vectors: Tensor, k: int, present: Tensor | None = None) -> Neighbours:
    """`by_cosine`, `among` the rows that are `present`. Only the chosen cosines are computed with gradient."""
    # Under autocast the vectors come in bfloat16, which is too coarse to rank cosines and unknown to SciPy.
    vectors = vectors.float()
    with torch.autocast(vectors.device.type, enabled=False):
        present = has_content(vectors) if present is None else present
        columns = among(present, k, lambda rows: by_cosine(vectors[rows], k)).columns
    unit = functional.normalize(vectors)
    return Neighbours(columns, (unit[:, None] * functional.embedding(columns, unit)).sum(2) * (columns > 0))


def shared_counts(pairs: sparse.spmatrix, *, at_least: int = 1, k: int | None = None) -> sparse.csr_matrix:
    """How many columns each two different rows of `pairs` share; with `k`, only each row's largest counts."""
    pairs, transposed = sparse.csr_matrix(pairs), sparse.csr_matrix(pairs.T)
    blocks = []
    for start in range(0, pairs.shape[0], 4 * _BLOCK_ROWS):
        block = (pairs[start : start + 4 * _BLOCK_ROWS] @ transposed).tocoo()
        block.data *= (block.data >= at_least) & (block.row + start != block.col)
        block.eliminate_zeros()
        if k is not None:
            rows, _, columns, counts = ranked(block, k)
            block = sparse.coo_matrix((counts, (rows, columns)), block.shape)
        blocks.append(block)
    return sparse.vstack(blocks, format="csr")


def ranked(matrix: sparse.spmatrix, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Row, rank, column and value of each row's `k` largest entries. Ties go to the lower column."""
    entries = sparse.csr_matrix(matrix).sorted_indices().tocoo()
    entries.eliminate_zeros()
    order = np.lexsort((-entries.data, entries.row))
    ranks = np.arange(entries.nnz) - np.searchsorted(entries.row, entries.row)
    kept = order[ranks < k]
    return entries.row[kept], ranks[ranks < k], entries.col[kept], entries.data[kept]
