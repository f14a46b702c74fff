"""Turns scores into lists. Every way of asking, from Python, the command line or HTTP, comes through here."""

from collections.abc import Sequence

import numpy as np

from recbole_mm.blocks import backend
from recbole_mm.blocks.events import spans
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.top_k import top_k
from recbole_mm.data import masks
from recbole_mm.serving.catalogue import Selection
from recbole_mm.serving.item_scores import ItemScores
from recbole_mm.serving.requests import Recommendation
from recbole_mm.serving.stored_run import StoredRun
from recbole_mm.serving.tested_lists import TestedLists
from recbole_mm.serving.user_scores import UserScores

Lists = list[list[Recommendation]]


class ListMaker:
    """Users and items go by their numbers. Nothing of a request is kept, so threads may share one."""

    def __init__(self, run: StoredRun, item_ids: list[str], *, as_tested: bool) -> None:
        self.run, self._item_ids, self._as_tested = run, item_ids, as_tested
        if as_tested:
            self._pairs = masks.history("test", run.train, run.valid, run.settings)
            self.seen = masks.mask(self._pairs, run.test, run.settings)
        else:
            self._pairs = (run.train + run.valid + run.test).sign()
            self.seen = self._pairs + run.negative
        self._tested = TestedLists(run) if as_tested and run.folder.per_user.exists() else None
        self.use(run.scorer if as_tested else run.latest_scorer)

    def use(self, scorer: Scorer) -> None:
        self.users = UserScores(self.run, scorer, self._pairs, as_tested=self._as_tested)
        self.items = ItemScores(scorer, self.run.train, self.run.served("user_spread", as_tested=self._as_tested))

    def for_users(self, groups: Sequence[tuple[np.ndarray, Selection]]) -> Lists:
        """A list for each user of each group. All are scored at once, and each group is then ranked by itself."""
        histories: list[np.ndarray] = []
        for rows, selection in groups:
            histories += [self.users.usable(selection.history)] * len(rows)
        all_scores = self.users.scores(np.concatenate([rows for rows, _ in groups]), histories)
        if len(groups) > 1:
            all_scores = backend.row_major(all_scores)
        lists: Lists = []
        for rows, selection in groups:
            scores = all_scores[len(lists) : len(lists) + len(rows)]
            hidden = self.run.negative if selection.include_seen else self.seen
            owners, places = spans(hidden.indptr[rows], hidden.indptr[rows + 1])
            scores[owners, hidden.indices[places]] = -np.inf
            columns = _best(scores, selection)
            if self._tested:
                self._tested.break_ties(rows, scores, columns)
            lists += self._named(scores, columns)
        return lists

    def for_items(self, items: np.ndarray, selection: Selection) -> Lists:
        """For each item, the others that are most like it."""
        scores = self.items.scores(items)
        scores[np.arange(len(items)), items] = -np.inf
        return self._named(scores, _best(scores, selection))

    def _named(self, all_scores: np.ndarray, columns: np.ndarray) -> Lists:
        scores = backend.gather(all_scores, columns)
        ids, lengths = self._item_ids, (scores > -np.inf).sum(1).tolist()
        return [
            [Recommendation(ids[column - 1], score) for column, score in zip(row[:length], values, strict=False)]
            for row, values, length in zip(columns.tolist(), scores.tolist(), lengths, strict=True)
        ]


def _best(scores: np.ndarray, selection: Selection) -> np.ndarray:
    """Masks the scores in place, and gives each row's best columns."""
    backend.fill_columns(scores, np.flatnonzero(selection.masked), -np.inf)
    return top_k(scores, min(selection.top, scores.shape[1]))
