"""Scores for known users, for visitors, and for either after the events that have just happened."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from recbole_mm.blocks.events import DAY, UserEvents
from recbole_mm.blocks.fold_in import FoldIn, popularity_scores
from recbole_mm.blocks.reranking import Reranked, Timeline
from recbole_mm.blocks.scorer import Popularity, Scorer
from recbole_mm.serving.requests import Source
from recbole_mm.serving.stored_run import StoredRun

VISITOR = 0  # RecBole's padding row, which has no events, stands for anyone whom the run does not know
_NO_EVENTS = UserEvents(np.zeros(VISITOR + 2, np.int64), np.zeros(0, np.int64), np.zeros(0))


class UserScores:
    """`pairs` are the interactions that the lists know, and `scorer` may have added items."""

    def __init__(self, run: StoredRun, scorer: Scorer, pairs: sparse.csr_matrix, *, as_tested: bool) -> None:
        self.run, self._as_tested = run, as_tested
        self.fold_in = FoldIn(scorer, run.train, run.served("fold_in", as_tested=as_tested))
        self.scorer = self.fold_in.cold_users(pairs)
        if scorer.profiled is None or not scorer.profiled[VISITOR]:  # otherwise the model has a trend of its own
            users = self.scorer.popularity.users.copy() if self.scorer.popularity else np.zeros(pairs.shape[0], bool)
            users[VISITOR] = True
            self.scorer = replace(self.scorer, popularity=Popularity(users, self._popular(pairs)))

    def _popular(self, pairs: sparse.csr_matrix) -> np.ndarray:
        if self._as_tested:
            return self.fold_in.popularity
        trend = self.run.served("trend", as_tested=False)
        return popularity_scores(pairs.getnnz(axis=0) if trend is None else trend, len(self.scorer.items))

    def prepare(self) -> None:
        _ = self.fold_in.to_user, self._now, self._usable

    def usable(self, history: np.ndarray) -> np.ndarray:
        """Without the items that tell the model nothing."""
        return history[self._usable[history]]

    def source(self, row: int, history: np.ndarray) -> Source:
        """What the list of a user with these new events is made from."""
        if row == VISITOR or (self.scorer.popularity and self.scorer.popularity.users[row]):
            return "history" if len(self.usable(history)) else "popular"
        return "user"

    def scores(self, rows: np.ndarray, histories: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each user, after the usable events of their entry of `histories`."""
        if not any(map(len, histories)):
            return self.scorer.scores(rows)
        return self._continued(rows, histories).scores(np.arange(len(rows)))

    def _continued(self, rows: np.ndarray, histories: Sequence[np.ndarray]) -> Scorer:
        """A scorer whose users are these."""
        scorer, has_news = self.scorer, np.array([len(history) > 0 for history in histories])
        vectors, popularity = scorer.user_vectors(rows), scorer.popularity
        if popularity:
            popularity = popularity._replace(users=popularity.users[rows] & ~has_news)
        # A network can continue a known user's history only if the run has stored it.
        encoded = has_news & self.run.has_history_encoder & ((rows == VISITOR) | (self._events is not None))
        if len(places := np.flatnonzero(encoded)):
            new = [histories[place] for place in places.tolist()]
            events = (self._events or _NO_EVENTS).continued(rows[places], new, self._now)
            vectors[places] = self.run.history_vectors(rows[places], events, scorer.items)
        scorer = replace(scorer, users=vectors, popularity=popularity, folded_in=None)
        if isinstance(scorer, Reranked):
            return replace(scorer, timeline=self._timeline(scorer, rows, histories))
        before = (self.run.train if scorer.histories is None else scorer.histories)[rows]
        before.resize(len(rows), len(scorer.items))
        after = before + _matrix_of(histories, len(scorer.items))
        if len(places := np.flatnonzero(has_news & ~encoded)) and vectors.shape[1]:
            vectors[places] = self.fold_in.moved(rows[places], vectors[places], before[places], after[places])
        if scorer.ranks_repeats and self._events:
            after = self._events.continued(rows, histories, self._now).repeat_places(DAY, len(scorer.items))
        after.resize(len(rows), self.run.train.shape[1])
        return replace(scorer, histories=after)

    def _timeline(self, scorer: Reranked, rows: np.ndarray, histories: Sequence[np.ndarray]) -> Timeline:
        """As in training, an item counts once a day, and times that are no dates are all 0."""
        stored = UserEvents(*scorer.timeline)
        if not scorer.statistics.moments[-1]:
            return Timeline(*stored.continued(rows, histories, 0))
        return Timeline(*stored.continued(rows, histories, self._now / DAY).once_per(1))

    @cached_property
    def _usable(self) -> np.ndarray:
        usable = self.fold_in.informative.copy()
        if not self.scorer.items.shape[1]:  # an added item has no row of similarities
            usable[self.run.train.shape[1] :] = False
        return usable

    @cached_property
    def _events(self) -> UserEvents | None:
        events = self.run.events(as_tested=self._as_tested)
        if events is None and isinstance(self.scorer, Reranked):
            starts, items, days = self.scorer.timeline
            return UserEvents(starts, items, days * DAY)
        return events

    @cached_property
    def _now(self) -> float:
        """New events happen when the run's data end, so that a list does not change as the run ages."""
        return float(self._events.times.max(initial=0)) if self._events else 0.0


def _matrix_of(histories: Sequence[np.ndarray], n_items: int) -> sparse.csr_matrix:
    """A one for each distinct item of each history."""
    items = list(map(np.unique, histories))
    starts = np.cumsum([0, *map(len, items)])
    return sparse.csr_matrix((np.ones(starts[-1], np.float32), np.concatenate(items), starts), (len(items), n_items))
