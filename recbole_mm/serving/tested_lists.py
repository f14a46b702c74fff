"""Orders equal scores as the run's test did.

The test ranked with torch, perhaps on a GPU. NumPy rounds differently, and puts equal scores in another order.
"""

import numpy as np

from recbole_mm.blocks.backend import gather
from recbole_mm.runs.arrays import open_arrays
from recbole_mm.serving.stored_run import StoredRun

_ROUNDING = 1e-5  # of a list's largest score


class TestedLists:
    def __init__(self, run: StoredRun) -> None:
        with open_arrays(run.folder.per_user) as arrays:
            users, items = arrays["user_id"].tolist(), arrays["top_items"]
        rows = {user: row for row, user in enumerate(run.user_ids, 1)}
        self._lists = np.zeros((len(rows) + 1, items.shape[1]), np.int64)  # padding for the users who were not tested
        self._lists[[rows[user] for user in users]] = items + 1

    def break_ties(self, rows: np.ndarray, scores: np.ndarray, columns: np.ndarray) -> None:
        """Start each row of `columns` with its user's tested list, if that has the same scores at every rank."""
        tested = self._lists[rows, : columns.shape[1]]
        ranked = columns[:, : tested.shape[1]]
        own, evaluated = gather(scores, ranked), gather(scores, tested)
        rounding = _ROUNDING * np.abs(own).max(axis=1, keepdims=True, where=np.isfinite(own), initial=0)
        tied = np.all((own - rounding <= evaluated) & (evaluated <= own + rounding), axis=1)
        for row in np.flatnonzero(tied & (ranked != tested).any(axis=1)):
            columns[row] = list(dict.fromkeys([*tested[row].tolist(), *columns[row].tolist()]))[: columns.shape[1]]
