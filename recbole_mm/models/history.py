"""The base of models that score from a user's history."""

from dataclasses import replace
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_mm.blocks.histories import Histories, Query
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import FeatureMapOptions, Size
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options

_USERS_AT_ONCE = 1024


class HistoryOptions(FeatureMapOptions):
    history_length: Size = 50  # the latest events that a query holds


class HistoryRecommender(MultiModalRecommender):
    """A subclass gives `item_vectors`, `query_vectors` and `loss`. Each batch carries a `query`.

    Args:
        config: The run's settings.
        dataset: The training part of the dataset.
    """

    reads_histories = True
    options: HistoryOptions
    pair_keys: Tensor
    pair_events: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.train_events = self.known_events = dataset.events
        keys, events = self._key(dataset.events.users, dataset.events.items).sort(stable=True)
        self.register_buffer("pair_keys", keys, persistent=False)
        self.register_buffer("pair_events", events, persistent=False)

    def item_vectors(self) -> Tensor:
        """A row for each item."""
        raise NotImplementedError

    def query_vectors(self, query: Query, items: Tensor) -> Tensor:
        """A row for each row of a query. A score is its dot product with an item's vector.

        Args:
            query: Users and their histories.
            items: What `item_vectors` gave.
        """
        raise NotImplementedError

    @torch.no_grad()
    def score_query(self, query: Query) -> Tensor:
        items = self.final_vectors()[1]
        with self._evaluating():
            return self.query_vectors(query, items) @ items.T

    def look_back_on(self, events: Histories) -> None:
        """Score each user from these events from now on. The trainer gives those before the part that it ranks.

        Args:
            events: Each user's events.
        """
        self.known_events, self._kept = events.to(self.pair_keys.device), None

    def vectors(self) -> tuple[Tensor, Tensor]:
        items, blocks = self.item_vectors(), self.everyone()[0].split(_USERS_AT_ONCE)
        queries = (self.known_events.query(users, self.options.history_length) for users in blocks)
        return torch.cat([self.query_vectors(query, items) for query in queries]), items

    def as_scorer(self) -> Scorer:
        return Scorer(*self.final_vectors(), profiled=self.known_events.lengths.cpu().numpy() > 0)

    def _apply(self, *args: Any, **kwargs: Any) -> "HistoryRecommender":
        """The events are no buffers, as a cast of the model to float32 would round their times."""
        super()._apply(*args, **kwargs)
        device = self.pair_keys.device
        self.train_events, self.known_events = self.train_events.to(device), self.known_events.to(device)
        return self

    def _key(self, users: Tensor, items: Tensor) -> Tensor:
        return users * self.n_items + items

    def _batch(self, interaction: Interaction) -> Batch:
        """A repeated pair has the history of its first event, which cannot hold the answer."""
        batch = super()._batch(interaction)
        events = self.pair_events[torch.searchsorted(self.pair_keys, self._key(batch.users, batch.positives))]
        return replace(batch, query=self.train_events.query(batch.users, self.options.history_length, events))
