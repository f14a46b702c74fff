"""The base of models that run a causal network over a history, and learn from every position of one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from recbole_mm.blocks import sequences
from recbole_mm.blocks.histories import Query
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.models.base import Batch
from recbole_mm.models.history import HistoryRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.options import Options


class SequenceRecommender(HistoryRecommender):
    """A subclass gives `build_network`, `item_vectors`, and a `loss` over what `next_items` gives.

    Args:
        config: The run's settings.
        dataset: The training part of the dataset.
    """

    reads_negatives = False

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.network = self.build_network(self.options)

    @staticmethod
    def build_network(options: Any) -> nn.Module:
        """A module from the item vectors of a query's events, and that query, to a state of their width after each.

        Args:
            options: The model's typed options.
        """
        raise NotImplementedError

    def next_items(self, batch: Batch, embed: sequences.Embed) -> tuple[Tensor, Tensor, Tensor]:
        """The state after each event of a batch, the item that came next, and the row of the batch that it is in.

        Args:
            batch: The step's examples.
            embed: Gives the vectors of these item numbers.
        """
        assert batch.query
        return sequences.next_items(self.network, batch.query, batch.positives, embed)

    def query_vectors(self, query: Query, items: Tensor) -> Tensor:
        return sequences.last_states(self.network, query, items)

    @classmethod
    def stored_encoder(cls, trained: Trained) -> Callable[[Query, Tensor], Tensor]:
        network = cls.build_network(cls.options_class.read(trained.config))
        return partial(sequences.last_states, trained.load(network, "network."))
