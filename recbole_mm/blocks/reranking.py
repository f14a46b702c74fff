"""UGTNext's scores, in NumPy, so that evaluation and serving share them.

A fixed formula proposes candidates from a user's events, and a small network ranks these by some thirty signals.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recbole_mm.blocks import backend
from recbole_mm.blocks.backend import Array
from recbole_mm.blocks.events import spans
from recbole_mm.blocks.scorer import Scorer

SIGNAL_COUNT = 34
CONTENT_NEIGHBOURS = 10
EASE_DAYS = 120.0
_OWN_DAYS = (7.0, 30.0, 120.0, np.inf)  # over which the counts of a user's own events decay
_USERS_AT_ONCE = 256
_FAINT = 0.005  # below this, the logarithm of a graph's score flattens out
_APART = 1000.0  # more than the range of the first scores


class Timeline(NamedTuple):
    """User u's events, oldest first, are those from `starts[u]` to `starts[u + 1]`."""

    starts: np.ndarray
    items: np.ndarray
    days: np.ndarray


class Statistics(NamedTuple):
    """What all users' events and the content say of the items. Each graph leads from a history to candidates."""

    forward: sparse.csr_matrix  # what came soon after an item
    backward: sparse.csr_matrix
    together: sparse.csr_matrix  # what the same users had
    related: sparse.csr_matrix  # the strongest links of those three
    alike: sparse.csr_matrix  # by content
    content: np.ndarray
    history_factors: np.ndarray  # of EASE
    item_factors: np.ndarray
    traits: np.ndarray  # items x 2: how popular each is, and how often it is repeated
    moments: np.ndarray  # ascending days. With only one, it is the present for all users.
    trends: np.ndarray  # moments x 3 x items: the log of the events up to then, at three rates of decay


class Ranker(NamedTuple):
    """Adds a linear term and one hidden layer to the first score."""

    linear: Array
    hidden: Array
    bias: Array
    output: Array

    def scores(self, signals: Array) -> Array:
        """The weights may be tensors too, to fit them."""
        return signals[..., 0] + signals @ self.linear + (signals @ self.hidden + self.bias).clip(min=0) @ self.output


def content_graph(columns: np.ndarray, cosines: np.ndarray, n_items: int) -> sparse.csr_matrix:
    rows = np.arange(len(columns)).repeat(columns.shape[1])
    return sparse.csr_matrix((cosines.clip(min=0).ravel() ** 3, (rows, columns.ravel())), (len(columns), n_items))


def decayed_counts(
    owners: np.ndarray, items: np.ndarray, ages: np.ndarray, days: float, shape: tuple[int, int]
) -> Array:
    return sparse.csr_matrix((np.exp(-ages / days).astype(np.float32), (owners, items)), shape)


class _Block:
    """The events of a few users."""

    def __init__(self, timeline: Timeline, rows: np.ndarray, moments: np.ndarray, n_items: int) -> None:
        ends, self.shape = timeline.starts[rows + 1], (len(rows), n_items)
        self.lengths = ends - timeline.starts[rows]
        self.owners, events = spans(timeline.starts[rows], ends)
        self.steps = ends[self.owners] - 1 - events  # back from the last event
        self.items, self.days = timeline.items[events], timeline.days[events]
        self.last = np.full(len(rows), moments[-1])
        self.last[self.lengths > 0] = self.days[self.steps == 0]
        self.now = self.last if len(moments) > 1 else np.maximum(self.last, moments[0])
        self.gaps, self.ages = self.last[self.owners] - self.days, self.now[self.owners] - self.days

    def sums(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, weights, self.shape[0])

    def means(self, weights: np.ndarray) -> sparse.csr_matrix:
        """Rows that average over each history with these weights."""
        kept = weights > 0
        shares = (weights / self.sums(weights)[self.owners])[kept].astype(np.float32)
        return sparse.csr_matrix((shares, (self.owners[kept], self.items[kept])), self.shape)

    def counts(self, days: float) -> sparse.csr_matrix:
        return decayed_counts(self.owners, self.items, self.ages, days, self.shape)

    def age_of(self, *, latest: bool) -> sparse.csr_matrix:
        """One more than the days since each user's first or latest event with each item."""
        order = np.arange(len(self.items))[:: -1 if latest else 1]
        events = order[np.unique((self.owners * self.shape[1] + self.items)[order], return_index=True)[1]]
        entries = (self.ages[events] + 1).astype(np.float32), (self.owners[events], self.items[events])
        return sparse.csr_matrix(entries, self.shape)


@dataclass(frozen=True, kw_only=True)
class Reranked(Scorer):
    """`users` and `items` are the vectors of the sequence network, whose product is one of the signals."""

    timeline: Timeline
    statistics: Statistics
    ranker: Ranker
    candidate_count: int

    @property
    def is_product(self) -> bool:
        return False

    @cached_property
    def _alike_back(self) -> sparse.csr_matrix:
        return self.statistics.alike.T.tocsr()

    def scores(self, rows: np.ndarray) -> Array:
        """The candidates come first, and the other items follow in the order of their first scores."""
        scores = np.empty((len(rows), len(self.items)), np.float32)
        for block in (slice(start, start + _USERS_AT_ONCE) for start in range(0, len(rows), _USERS_AT_ONCE)):
            first, candidates, signals = self.candidates(rows[block])
            ranked = self.ranker.scores(signals)
            scores[block] = first + (ranked.min(axis=1) - first.max(axis=1) - 1)[:, None]
            np.put_along_axis(scores[block], candidates, ranked, axis=1)
        # With no history, the other signals are only noise.
        scores[self.timeline.starts[rows] == self.timeline.starts[rows + 1]] = self.statistics.trends[-1, :2].mean(0)
        return backend.like(scores, self.items)

    def candidates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All items' first scores, each user's candidates, and the signals of those."""
        known, block = self.statistics, _Block(self.timeline, rows, self.statistics.moments, len(self.items))
        last, whole = block.means(block.steps == 0), block.means(1 / (1 + block.gaps / 100))
        recent = block.means((1 + block.steps) ** -0.7 * (1 + block.gaps / 3) ** -0.4)
        direct, near = (known.forward, known.backward, known.together), recent @ known.related
        paths = [recent @ graph for graph in direct]
        paths += [near @ known.related, recent @ known.alike @ known.related, near @ self._alike_back]
        own = block.counts(np.inf)
        ease = (block.counts(EASE_DAYS if len(known.moments) == 1 else np.inf).sqrt() @ known.history_factors) @ (
            known.item_factors.T
        )
        ease /= np.sqrt(own.getnnz(axis=1).clip(min=1), dtype=np.float32)[:, None]
        network = backend.to_numpy(self.users[rows]) @ backend.to_numpy(self.items).T
        cosines = (recent @ known.content) @ known.content.T
        moments = (np.searchsorted(known.moments, block.now, side="right") - 1).clip(min=0)

        first = np.log(sum(path.toarray() for path in paths) + 4 * _FAINT) + 0.7 * known.trends[moments, 1]
        first += 4 * cosines + 6 * network + ease * (2 / (ease.max(axis=1, keepdims=True).clip(min=0) + 1e-6))
        chosen = self._chosen(first, own)

        def at(scores: "np.ndarray | sparse.spmatrix") -> np.ndarray:
            return backend.gather(scores if isinstance(scores, np.ndarray) else scores.toarray(), chosen)

        paths += [last @ graph for graph in direct] + [whole @ known.together, whole @ known.alike @ known.related]
        paths += [history @ known.alike + history @ self._alike_back for history in (last, recent)]
        counts = [*map(block.counts, _OWN_DAYS), block.age_of(latest=True), block.age_of(latest=False)]
        last_content = last @ known.content
        signals = [
            *map(at, (first, network, ease, cosines)),
            np.reshape(
                [known.content[items] @ row for items, row in zip(chosen, last_content, strict=True)], chosen.shape
            ),
            *(np.log1p(at(scores) / _FAINT) for scores in paths),
            *(np.log1p(at(values)) for values in counts),
            *(known.trends[moments[:, None], rate, chosen] for rate in range(3)),
            *(trait[chosen] for trait in known.traits.T),
            *(np.log1p(values)[:, None].repeat(chosen.shape[1], axis=1) for values in _habits(block, own)),
        ]
        return first, chosen, np.stack(signals, axis=2, dtype=np.float32)

    def _chosen(self, first: np.ndarray, own: sparse.csr_matrix) -> np.ndarray:
        """The best of the items that a user lacks and, where anyone repeats items, as many again, own items first."""
        count = min(self.candidate_count, max((first.shape[1] - 1) // 2, 1))
        order, seen = first.copy(), own.nonzero()
        order[:, 0], order[seen] = -np.inf, order[seen] - _APART
        chosen = backend.largest(order, count, ordered=False)
        if not self.statistics.traits[:, 1].any():
            first[seen] = first.min(axis=1)[seen[0]]
            return chosen
        order[seen] += 2 * _APART
        np.put_along_axis(order, chosen, -np.inf, axis=1)
        return np.hstack([chosen, backend.largest(order, count, ordered=False)])

    def with_items_of(self, other: Scorer, first: int) -> "Reranked":
        assert isinstance(other, Reranked)
        return self.with_content(backend.to_numpy(other.items[first:]), other.statistics.content[first:])

    def with_content(self, vectors: Array, content: np.ndarray) -> "Reranked":
        """With further items, which have content and no events."""
        known, n_items = self.statistics, len(self.items) + len(content)
        cosines = content @ known.content.T
        nearest = backend.largest(cosines, min(CONTENT_NEIGHBOURS, cosines.shape[1]))

        def grown(graph: sparse.csr_matrix) -> sparse.csr_matrix:
            return sparse.block_diag([graph, sparse.csr_matrix((len(content),) * 2, dtype=np.float32)], "csr")

        def padded(rows: np.ndarray) -> np.ndarray:
            return np.pad(rows, ((0, len(content)), (0, 0)))

        links = content_graph(nearest, backend.gather(cosines, nearest), n_items)
        statistics = known._replace(
            forward=grown(known.forward),
            backward=grown(known.backward),
            together=grown(known.together),
            related=grown(known.related),
            alike=sparse.vstack([grown(known.alike)[: len(self.items)], links], "csr"),
            content=np.vstack([known.content, content]),
            history_factors=padded(known.history_factors),
            item_factors=padded(known.item_factors),
            traits=padded(known.traits),
            trends=np.pad(known.trends, ((0, 0), (0, 0), (0, len(content)))),
        )
        return replace(self, items=backend.library(vectors).vstack([self.items, vectors]), statistics=statistics)


def _habits(block: _Block, own: sparse.csr_matrix) -> list[np.ndarray]:
    """Of each user: their items, days with events, days away, events of the last day, and repeats for each item."""
    new_day = np.append(True, (np.diff(np.floor(block.days)) != 0) | (np.diff(block.owners) != 0))[: len(block.days)]
    items = own.getnnz(axis=1)
    return [items, block.sums(new_day), block.now - block.last, block.sums(block.gaps < 1), block.lengths / (items + 1)]
