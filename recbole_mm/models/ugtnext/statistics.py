"""Counts what the events of all users say of the items: transitions, co-occurrence, EASE and trends."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_converters.tables.times import DAY, are_dates
from recbole_mm.blocks import neighbours, spectra
from recbole_mm.blocks.histories import Histories
from recbole_mm.blocks.reranking import EASE_DAYS, Statistics, Timeline, decayed_counts

_STEPS = 5  # the furthest that a transition reaches
_TOGETHER, _RELATED = 200, 30  # the links that an item keeps
_TREND_DAYS = np.array([3.0, 14.0, 60.0])
_MOMENTS, _TREND_CELLS = 256, 2**23
_ITEMS_AT_ONCE = 1024


def timeline_of(events: Histories) -> Timeline:
    """An item counts once a day. Times that are no dates only give the order."""
    users, items, times = (column.cpu().numpy() for column in (events.users, events.items, events.times))
    kept, days = np.ones(len(items), bool), np.zeros(len(items))
    if are_dates(times):
        days = times / DAY
        kept = ~pd.DataFrame({"user": users, "item": items, "day": np.floor(days)}).duplicated().to_numpy()
    return Timeline(np.searchsorted(users[kept], np.arange(len(events.starts))), items[kept], days[kept])


def statistics_of(
    timeline: Timeline,
    content: np.ndarray,
    alike: sparse.csr_matrix,
    ease_size: int,
    ease_penalty: float,
    *,
    at_end: bool,
) -> Statistics:
    """With `at_end`, every query is asked after the last event of all. Otherwise, after its own user's last."""
    starts, items, days = timeline
    users, shape = np.arange(len(starts) - 1).repeat(np.diff(starts)), (len(starts) - 1, len(content))
    pairs = decayed_counts(users, items, days, np.inf, shape).sign()
    popularity = pairs.getnnz(axis=0)
    left, right = (sparse.diags(((popularity + 3.0) ** power).astype(np.float32)) for power in (-0.6, -0.2))
    transitions = _transitions(users, items, days, len(content))
    forward, backward = (sparse.csr_matrix(left @ counts @ right) for counts in (transitions, transitions.T))
    together = sparse.csr_matrix(left @ _together(pairs, right))
    related = _strongest(forward + 0.7 * backward + together, _RELATED)
    counts = decayed_counts(users, items, days.max() - days, EASE_DAYS if at_end else np.inf, shape).sqrt()
    of_history, of_items = (rows.contiguous().numpy() for rows in spectra.ease_factors(counts, ease_size, ease_penalty))
    repeats = np.log((np.bincount(items, minlength=len(content)) + 2) / (popularity + 2))
    traits = np.column_stack([np.log1p(popularity), repeats]).astype(np.float32)
    count = min(_MOMENTS, max(_TREND_CELLS // len(content), 2))
    moments = (
        days.max(keepdims=True) if at_end else np.unique(np.quantile(days, np.linspace(0, 1, count), method="lower"))
    )
    trends = _trends(items, days, moments, len(content))
    return Statistics(
        forward, backward, together, related, alike, content, of_history, of_items, traits, moments, trends
    )


def _transitions(users: np.ndarray, items: np.ndarray, days: np.ndarray, n_items: int) -> sparse.csr_matrix:
    counts = sparse.csr_matrix((n_items, n_items), dtype=np.float32)
    for steps in range(1, _STEPS + 1):
        early = np.flatnonzero(users[steps:] == users[:-steps])
        weights = steps**-0.7 * (1 + (days[early + steps] - days[early]) / 7) ** -0.4
        counts += sparse.csr_matrix((weights.astype(np.float32), (items[early], items[early + steps])), counts.shape)
    return counts


def _together(pairs: sparse.csr_matrix, damping: sparse.spmatrix) -> sparse.csr_matrix:
    """A user with many items says less of each two. It is made in blocks, so that no dense square is held."""
    by_item = sparse.csr_matrix(pairs.T @ sparse.diags(((pairs.getnnz(axis=1) + 3.0) ** -0.5).astype(np.float32)))
    damped, blocks = sparse.csr_matrix(pairs @ damping), []
    for start in range(0, pairs.shape[1], _ITEMS_AT_ONCE):
        block = (by_item[start : start + _ITEMS_AT_ONCE] @ damped).tocoo()
        block.data *= block.row + start != block.col
        blocks.append(_strongest(block, _TOGETHER))
    return sparse.vstack(blocks, format="csr")


def _strongest(graph: sparse.spmatrix, count: int) -> sparse.csr_matrix:
    rows, _, columns, strengths = neighbours.ranked(graph, count)
    return sparse.csr_matrix((strengths, (rows, columns)), graph.shape, np.float32)


def _trends(items: np.ndarray, days: np.ndarray, moments: np.ndarray, n_items: int) -> np.ndarray:
    order = np.argsort(days, kind="stable")
    spans = pairwise([0, *np.searchsorted(days[order], moments, side="right")])
    trends, counts = (
        np.empty((len(moments), len(_TREND_DAYS), n_items), np.float32),
        np.zeros((len(_TREND_DAYS), n_items)),
    )
    for trend, moment, gap, (start, stop) in zip(
        trends, moments, np.diff(moments, prepend=moments[0]), spans, strict=True
    ):
        new = order[start:stop]
        counts *= np.exp(-gap / _TREND_DAYS)[:, None]
        counts += [np.bincount(items[new], np.exp((days[new] - moment) / scale), n_items) for scale in _TREND_DAYS]
        trend[:] = np.log1p(counts)
    return trends
