"""Each user's events in time order, and the queries that are cut from them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_mm.blocks.scorer import Scorer


class Query(NamedTuple):
    """Whom to score: in each row a user, a history, or both.

    Attributes:
        users: The user's number, or 0 for a visitor.
        items: The history, oldest first. A shorter one is padded on the left with 0.
        times: Each of those events' time in float64. It is 0 for padding, and where the dataset has no times.
    """

    users: Tensor
    items: Tensor
    times: Tensor


class Histories(NamedTuple):
    """User u's events are those from `starts[u]` to `starts[u + 1]`."""

    starts: Tensor
    items: Tensor
    times: Tensor

    @classmethod
    def of(cls, users: Tensor, items: Tensor, times: Tensor, n_users: int) -> "Histories":
        """Events of equal time keep their order."""
        order = times.argsort(stable=True)
        order = order[users[order].argsort(stable=True)]
        return cls(torch.searchsorted(users[order], torch.arange(n_users + 1)), items[order], times[order])

    @property
    def lengths(self) -> Tensor:
        return self.starts.diff()

    @property
    def users(self) -> Tensor:
        """The user of each event."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.items))

    def pairs(self, n_items: int) -> sparse.csr_matrix:
        """The users x items matrix with a one for each distinct pair."""
        entries = np.ones(len(self.items), np.float32), (self.users.cpu().numpy(), self.items.cpu().numpy())
        return sparse.csr_matrix(entries, (len(self.starts) - 1, n_items)).sign()

    def to(self, device: torch.device) -> "Histories":
        return Histories(*(part.to(device) for part in self))

    def query(self, users: Tensor, length: int, ends: Tensor | None = None) -> Query:
        """Each user's last `length` events: of all that they have, or of those before the event numbered `ends`."""
        ends = self.starts[users + 1] if ends is None else ends
        events = ends[:, None] + torch.arange(-length, 0, device=users.device)
        own = events >= self.starts[users, None]
        events = events.clamp(min=0)
        return Query(users, self.items[events] * own, self.times[events] * own)


class HistoryReader:
    """A model whose scores follow the events that are known when it is asked."""

    def look_back_on(self, events: Histories) -> None:
        """Score each user from these events from now on."""
        raise NotImplementedError

    def as_scorer(self) -> Scorer:
        """The model reduced to arrays, from which evaluation and serving make their lists."""
        raise NotImplementedError
