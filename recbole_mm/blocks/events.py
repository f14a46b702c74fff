"""Users' events as NumPy arrays, which a stored run keeps so that it can continue a history."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

DAY = 86_400  # as in dataset_converters, whose module would bring pandas into serving


def spans(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every place from each start to its end: the number of its span, and the place."""
    lengths = ends - starts
    owners = np.arange(len(starts)).repeat(lengths)
    return owners, np.arange(len(owners)) + (ends - lengths.cumsum())[owners]


class UserEvents(NamedTuple):
    """User u's events, oldest first, are those from `starts[u]` to `starts[u + 1]`. Times may have any unit."""

    starts: np.ndarray
    items: np.ndarray
    times: np.ndarray

    @property
    def users(self) -> np.ndarray:
        """The user of each event."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def latest(self, count: int) -> "UserEvents":
        """Each user's last `count` events."""
        ends = self.starts[1:]
        starts = np.maximum(self.starts[:-1], ends - count)
        _, kept = spans(starts, ends)
        return UserEvents(np.append(0, (ends - starts).cumsum()), self.items[kept], self.times[kept])

    def continued(self, rows: np.ndarray, new: Sequence[np.ndarray], now: float) -> "UserEvents":
        """The events of the users `rows`, each followed by the items of their entry of `new`, at the time `now`."""
        owners, stored = spans(self.starts[rows], self.starts[rows + 1])
        owners = np.append(owners, np.arange(len(rows)).repeat(list(map(len, new))))
        order = owners.argsort(kind="stable")
        times = np.append(self.times[stored], np.full(len(owners) - len(stored), now))
        items = np.concatenate([self.items[stored], *new])
        return UserEvents(owners[order].searchsorted(np.arange(len(rows) + 1)), items[order], times[order])

    def once_per(self, period: float) -> "UserEvents":
        """Without the events whose user had that item earlier in the same period of time."""
        keys = np.column_stack([self.users, self.items, self.times // period])
        kept = np.sort(np.unique(keys, axis=0, return_index=True)[1])
        return UserEvents(kept.searchsorted(self.starts), self.items[kept], self.times[kept])

    def repeat_places(self, period: float, n_items: int) -> sparse.csr_matrix:
        """Numbers each user's items from 1 up: by the periods in which they had it, and then by the last of those.

        Items of one basket may tie, so that another score can decide between them.
        """
        keys = self.users * n_items + self.items
        order = keys.argsort(kind="stable")
        keys, periods = keys[order], self.times[order] // period
        is_last = np.diff(keys, append=-1) != 0
        ends_period = is_last | (np.diff(periods, append=0) != 0)
        counts = np.diff(ends_period.cumsum()[is_last], prepend=0)
        users, items = np.divmod(keys[is_last], n_items)
        ranked = np.lexsort([periods[is_last], counts, users])
        steps = (np.diff([periods[is_last][ranked], counts[ranked]], prepend=0) != 0).any(axis=0).cumsum()
        places = steps - steps[users.searchsorted(users)] + 1
        return sparse.csr_matrix((places, (users, items[ranked])), (len(self.starts) - 1, n_items), np.float32)
