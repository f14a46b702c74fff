"""A user's own items first, by the number of days on which they had each, then by the last of those, then by trend."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dataset_converters.tables.times import DAY
from recbole_mm.blocks.events import UserEvents
from recbole_mm.blocks.histories import Histories
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.models.trending import Trending


class BuyAgain(Trending):
    """Each user gets what they had most often, and then what is trending. It reads no content."""

    def look_back_on(self, events: Histories) -> None:
        super().look_back_on(events)
        self.own_items = UserEvents(*(part.numpy() for part in events)).repeat_places(DAY, self.n_items)

    def as_scorer(self) -> Scorer:
        itself = sparse.identity(self.n_items, np.float32, "csr")
        return replace(super().as_scorer(), histories=self.own_items, similarities=itself)
