"""The recent best sellers: s(u, i) = the number of users who had i in the last `window_days`."""

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy import sparse
from torch import Tensor

from dataset_converters.errors import InputError
from dataset_converters.tables.times import DAY, are_dates
from recbole_mm.blocks.histories import Histories, HistoryReader
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.models.popular import Popular
from recbole_mm.options import Options


class Trending(Popular, HistoryReader):
    """Everyone gets the items that most users had lately. It reads no content."""

    defaults = {"window_days": 7.0}  # noqa: RUF012

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        if config["window_days"] is None:  # RecBole's own trainer would never show it the validation events
            raise InputError(f"{config['model']} runs only in recbole-mm's own commands, such as `recbole-mm train`.")
        if not are_dates(dataset.events.times.numpy()):
            raise InputError(
                f"{config['model']} needs the dates of events. Convert a log that has them, or use Popular."
            )
        if not config["window_days"] > 0:
            raise InputError(f"window_days must be above 0, not {config['window_days']}.")
        self.window = config["window_days"] * DAY
        self.look_back_on(dataset.events)

    def look_back_on(self, events: Histories) -> None:
        users, items, times = (column.numpy() for column in (events.users, events.items, events.times))
        recent = times > times.max() - self.window
        lately = sparse.csr_matrix(
            (np.ones(recent.sum()), (users[recent], items[recent])), (self.n_users, self.n_items)
        )
        # Places from 0 to below 1. Equal counts are settled by all the time, so that there are no ties.
        places = np.lexsort([events.pairs(self.n_items).getnnz(axis=0), lately.getnnz(axis=0)]).argsort()
        self.trend = torch.tensor(places[:, None] / self.n_items, dtype=torch.float32, device=self.device)

    def as_scorer(self) -> Scorer:
        return Scorer(self.trend.new_ones(self.n_users, 1), self.trend, profiled=np.ones(self.n_users, bool))

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return self.as_scorer().scores(interaction[self.USER_ID].cpu().numpy()).reshape(-1)

    def predict(self, interaction: Interaction) -> Tensor:
        return self.as_scorer().pair_scores(interaction[self.USER_ID].cpu().numpy(), interaction[self.ITEM_ID])
