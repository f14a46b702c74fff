"""PMGT's item graph, and the contexts that are sampled from it."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_mm.blocks.neighbours import ranked, shared_counts

_DRAWS_A_HOP = (16, 8, 4)
_TARGETS_A_BLOCK = 1024


class ContextGraph:
    """Items joined by shared users. Item 0 is padding, and stands for 'none'."""

    def __init__(self, pairs: sparse.spmatrix, min_shared: int) -> None:
        self.edges = shared_counts(pairs.T, at_least=min_shared)
        self.degrees = self.edges.getnnz(axis=1)
        self.connected = np.flatnonzero(self.degrees)
        entries = self.edges.tocoo()
        ends = self.degrees[entries.row].astype(float) * self.degrees[entries.col]
        odds = np.exp((np.log(entries.data.astype(float)) + 1) / (np.log(ends) / 2 + 1))
        self.cumulative = np.concatenate([[0], odds.cumsum()])

    def draw(self, items: np.ndarray) -> np.ndarray:
        """One neighbour of each connected item, by the softmax of its edge weights."""
        first, end = self.edges.indptr[items], self.edges.indptr[items + 1]
        low, high = self.cumulative[first], self.cumulative[end]
        points = low + (high - low) * torch.rand(items.shape, dtype=torch.float64).numpy()
        return self.edges.indices[(np.searchsorted(self.cumulative, points, "right") - 1).clip(first, end - 1)]

    def contexts(self, size: int) -> Tensor:
        """Items x (1 + size): each item, then those most often met within three hops, nearer hops counting more."""
        sequences = np.zeros((len(self.degrees), 1 + size), np.int64)
        sequences[:, 0] = np.arange(len(sequences))
        for start in range(0, len(self.connected), _TARGETS_A_BLOCK):
            targets = self.connected[start : start + _TARGETS_A_BLOCK]
            drawn, merit = targets[:, None], sparse.csr_matrix((len(targets), len(sequences)))
            for hop, draws in enumerate(_DRAWS_A_HOP):
                drawn = self.draw(drawn.repeat(draws, axis=1))
                points = (drawn != targets[:, None]) * (len(_DRAWS_A_HOP) - hop)
                rows = np.arange(len(targets)).repeat(drawn.shape[1])
                merit += sparse.csr_matrix((points.ravel(), (rows, drawn.ravel())), merit.shape)
            rows, ranks, columns, _ = ranked(merit, size)
            sequences[targets[rows], 1 + ranks] = columns
        return torch.from_numpy(sequences)

    def partners(self, targets: np.ndarray, neighbours: int, total: int) -> tuple[Tensor, Tensor]:
        """For each target some distinct neighbours and then uniform items, and which of them are neighbours."""
        edges = self.edges[targets]
        edges.data = 1 + torch.rand(edges.nnz).numpy()
        rows, ranks, columns, _ = ranked(edges, neighbours)
        # Stepping from the target never lands on it.
        n_items = len(self.degrees) - 1
        partners = 1 + (targets[:, None] - 1 + torch.randint(1, n_items, (len(targets), total)).numpy()) % n_items
        partners[rows, ranks] = columns
        linked = edges[np.arange(len(targets)).repeat(total), partners.ravel()] != 0
        return torch.from_numpy(partners), torch.from_numpy(np.asarray(linked).reshape(partners.shape))
