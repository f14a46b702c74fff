"""A user's own items first, by the number of days on which they had each, then by the last of those, then by trend."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from dataset_converters.tables.times import DAY
from recbole_mm.blocks.histories import Histories
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.models.trending import Trending


class BuyAgain(Trending):
    """Each user gets what they had most often, and then what is trending. It reads no content."""

    def look_back_on(self, events: Histories) -> None:
        super().look_back_on(events)
        log = pd.DataFrame({"user": events.users.numpy(), "item": events.items.numpy(), "time": events.times.numpy()})
        own = log.assign(day=log["time"] // DAY).groupby(["user", "item"], as_index=False)
        own = own.agg(days=("day", "nunique"), latest=("day", "max"))
        # Items of one basket tie, so that the trend decides between them.
        own["order"] = own.groupby(["days", "latest"]).ngroup()
        places = own.groupby("user")["order"].rank(method="dense").to_numpy(np.float32)
        self.own_items = sparse.csr_matrix((places, (own["user"], own["item"])), (self.n_users, self.n_items))

    def as_scorer(self) -> Scorer:
        itself = sparse.identity(self.n_items, np.float32, "csr")
        return replace(super().as_scorer(), histories=self.own_items, similarities=itself)
