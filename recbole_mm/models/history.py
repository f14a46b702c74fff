"""The base of models that score from a user's history."""

from collections.abc import Callable
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_mm.blocks.histories import Histories, HistoryReader, Query
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import ModelOptions, Size
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.options import Options

EVENT = "event number"  # a batch may name its positives' events in this field
_USERS_AT_ONCE = 4096


class HistoryOptions(ModelOptions):
    history_length: Size = 50  # the latest events that a query holds


class HistoryRecommender(MultiModalRecommender, HistoryReader):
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
        self.train_events = self.known_events = self._given_events = dataset.events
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

    @classmethod
    def stored_encoder(cls, trained: Trained) -> Callable[[Query, Tensor], Tensor] | None:
        """A stored model's `query_vectors`, for serving a history that is in no dataset. Without it, fold-in does.

        Args:
            trained: The stored settings, weights and vectors.
        """
        return None

    def look_back_on(self, events: Histories) -> None:
        """Score each user from these events from now on. The trainer gives those before the part that it ranks.

        Args:
            events: Each user's events.
        """
        if events is not self._given_events:
            self._given_events, self.known_events, self._kept = events, events.to(self.pair_keys.device), None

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
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        if EVENT in interaction:
            events, negatives = interaction[EVENT], items[:0]
        else:
            events = self.pair_events[torch.searchsorted(self.pair_keys, self._key(users, items))]
            negatives = interaction[self.NEG_ITEM_ID]
        return Batch(users, items, negatives, self.train_events.query(users, self.options.history_length, events))
