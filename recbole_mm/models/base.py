"""What every model shares: RecBole's three methods, made from a model's vectors and loss."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from scipy import sparse
from torch import Tensor, nn

from dataset_converters.errors import InputError
from recbole_mm.blocks import layers
from recbole_mm.blocks.fold_in import FoldIn
from recbole_mm.blocks.held import Held
from recbole_mm.blocks.histories import Query
from recbole_mm.blocks.losses import dot
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.sparse import Redrawn
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.features import frozen
from recbole_mm.model_options import FeatureMapOptions, ModelOptions, declare_options
from recbole_mm.models.trained import Trained, by_neighbours
from recbole_mm.models.warm_start import Earlier, IdTables, copy_parameters
from recbole_mm.options import Options
from recbole_mm.registry import MultiModal


@dataclass(frozen=True)
class Batch:
    """The examples of one training step.

    Attributes:
        users: Each example's user.
        positives: An item that the user has.
        negatives: An item that the user does not have.
        query: For a model that reads histories, each user's events before the positive.
    """

    users: Tensor
    positives: Tensor
    negatives: Tensor
    query: Query | None = None

    @property
    def items(self) -> Tensor:
        """The positives, then the negatives."""
        return torch.cat([self.positives, self.negatives])

    def rows(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Look up the users, the positives and the negatives.

        Args:
            users: A table with a row for each user.
            items: A table with a row for each item.
        """
        positives, negatives = items.index_select(0, self.items).chunk(2)
        return users.index_select(0, self.users), positives, negatives


class MultiModalRecommender(GeneralRecommender, MultiModal):
    """The base of a model. A subclass gives `vectors` and `loss`. Row 0 of users and of items is RecBole's padding.

    Args:
        config: The run's settings.
        dataset: The training part of the dataset.

    Attributes:
        reads_content: Whether the model learns from item content. If not, it also runs on a dataset without any.
        reads_negatives: Whether the loss uses the batch's negatives.
        reads_fields: Whether the model uses `item_fields` or `user_fields`.
        reads_histories: Whether it scores from a query's history. `HistoryRecommender` does.
        learns_by_gradient: Whether its loss trains anything.
        encodes_new_items: Whether it has a `with_new_items` of its own.
        exports_vectors: Whether every score is a dot product, so that `export` can write the vectors.
        id_tables: The parameters that have a row for each user or item. A model that declares them can be updated.
        chosen_on_validation: The buffers that `before_validation` fits. A refit and an update keep them.
        options: The typed options. A subclass declares its own by annotating this with their class.
        defaults: Default settings, for a subclass with no file in `properties/model`. New names become options.
        search_space: What `tune` searches if it is given no space, such as `{"n_layers": [1, 2]}`.
    """

    reads_content: ClassVar[bool] = True
    reads_negatives: ClassVar[bool] = True
    reads_fields: ClassVar[bool] = False
    reads_histories: ClassVar[bool] = False
    learns_by_gradient: ClassVar[bool] = True
    encodes_new_items: ClassVar[bool] = False
    exports_vectors: ClassVar[bool] = True
    id_tables: ClassVar[IdTables | None] = None
    chosen_on_validation: ClassVar[tuple[str, ...]] = ()

    input_type = InputType.PAIRWISE
    options: ModelOptions
    defaults: ClassVar[dict[str, Any]] = {}
    search_space: ClassVar[Mapping[str, Any]] = {}
    options_class: ClassVar[type[ModelOptions]] = FeatureMapOptions
    class_defaults: ClassVar[dict[str, Any]] = {}  # those written in the class of options

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.options_class, cls.class_defaults = declare_options(cls, MultiModalRecommender)
        cls.encodes_new_items |= "with_new_items" in vars(cls)

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.config, self.options = config, self.options_class.read(config)
        self.fingerprint, self.modality_names = dataset.fingerprint(), list(dataset.content)
        self.train_pairs = dataset.pairs()
        self.held = Held()  # for the layers that follow its frozen features, and read nothing else
        self._kept: tuple[Tensor, Tensor] | None = None

    def vectors(self) -> tuple[Tensor, Tensor]:
        """All user vectors and all item vectors. A score is their dot product."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """The number that a training step lowers.

        Args:
            batch: The step's examples.
        """
        raise NotImplementedError

    @torch.no_grad()
    def score_query(self, query: Query) -> Tensor:
        """A row of scores over all items for each row of a query.

        A user with training interactions is scored from the tables, and anyone else by fold-in from the history.

        Args:
            query: Users, histories, or both.
        """
        scorer, users, items = self.as_scorer(), query.users.cpu().numpy(), query.items.cpu().numpy()
        scores = scorer.scores(users)
        if len(new := np.flatnonzero((users == 0) | scorer.untrained_users(self.train_pairs)[users])):
            rows, places = items[new].nonzero()
            entries = np.ones(len(rows), np.float32), (rows, items[new][rows, places])
            histories = sparse.csr_matrix(entries, (len(new), self.n_items)).sign()
            scores[new] = FoldIn(scorer, self.train_pairs).visitors(histories).scores(np.arange(len(new)))
        return scores

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        """A stored model's scorer, with a further column for each new item. By default, from content neighbours.

        Args:
            trained: The stored settings, weights and vectors.
            new: The new items' content and fields.
        """
        return by_neighbours(trained, new)

    @staticmethod
    def field_values(trained: Trained) -> dict[str, list]:
        """The item fields that `with_new_items` reads, each with the categories or bin edges of training.

        Args:
            trained: The stored settings, weights and vectors.
        """
        return {}

    def take_choices(self, weights: Mapping[str, Any]) -> None:
        """Keep what the validation of another run chose, as this one has none.

        Args:
            weights: That run's `state_dict`.
        """
        for name in self.chosen_on_validation:
            self.get_buffer(name).copy_(weights[name])

    def warm_start(self, earlier: Earlier) -> None:
        """Go on from an earlier model's weights. New users and items keep their initial rows.

        Args:
            earlier: The earlier model, and where it has this dataset's users and items.
        """
        copy_parameters(self, earlier.weights, self.earlier_rows(earlier))
        self.take_choices(earlier.weights)

    def earlier_rows(self, earlier: Earlier) -> dict[str, Tensor]:
        """For each table whose rows depend on the dataset, each row's place in the earlier model, or -1.

        Args:
            earlier: The earlier model, and where it has this dataset's users and items.
        """
        return earlier.rows(self.id_tables or IdTables())

    def auxiliary_losses(self) -> Iterator[Tensor]:
        """Before each `start_epoch`, our trainer takes a step on each of these. It moves only the weights they read."""
        return iter(())

    def start_epoch(self) -> None:
        """Called by our trainer before each epoch."""
        for graph in [module for module in self.modules() if isinstance(module, Redrawn)]:
            graph.redraw()

    def after_step(self) -> None:
        """Called by our trainer after each step of the optimiser."""

    def before_validation(self, held_out: sparse.csr_matrix) -> None:
        """Called by our trainer, in evaluation mode, before each validation.

        Args:
            held_out: The users x items matrix of validation pairs. The test's are never given.
        """

    def parameter_groups(self) -> list[dict[str, Any]]:
        """The optimiser's groups; override to give some parameters their own `lr`."""
        return [{"params": list(self.parameters())}]

    def attach_to(self, optimizer: torch.optim.Optimizer) -> None:
        """Called by our trainer once it has built the optimiser, so that a model can add hooks to its steps.

        Args:
            optimizer: The optimiser of `parameter_groups`.
        """

    def parameters_except(self, others: Iterable[Tensor]) -> list[nn.Parameter]:
        """For the first of `parameter_groups`, so that a parameter which a subclass adds is trained too.

        Args:
            others: The parameters of the other groups.
        """
        taken = set(others)
        return [weight for weight in self.parameters() if weight not in taken]

    @staticmethod
    def frozen_features(config: Options, dataset: MultiModalDataset) -> dict[str, Tensor]:
        """One vector an item for each modality, from the frozen encoders or from the dataset's files.

        The padding, and each item that lacks a modality, has the mean of the others.

        Args:
            config: The run's settings.
            dataset: The dataset whose items to encode.
        """
        return frozen.all_features(dataset.required_content(), config)

    def as_scorer(self) -> Scorer:
        """The model reduced to arrays, from which evaluation and serving make their lists."""
        return Scorer(*self.final_vectors(), stock=not self.reads_content)

    def modality_vectors(self) -> dict[str, Tensor]:
        """Each modality's item vectors in the space that they share, if there is one. The report plots them."""
        maps = [child for child in self.children() if isinstance(child, layers.FeatureMaps)]
        return dict(zip(self.modality_names, maps[0](), strict=False)) if maps else {}

    def everyone(self) -> tuple[Tensor, Tensor]:
        """All user numbers and all item numbers."""
        device = next(self.parameters()).device
        return torch.arange(self.n_users, device=device), torch.arange(self.n_items, device=device)

    def node_table(self, width: int, xavier: layers.Xavier = "uniform") -> nn.Parameter:
        """User rows above item rows, each part initialised as a table of its own.

        Args:
            width: The width of a row.
            xavier: The distribution of Xavier's initialisation.
        """
        return nn.Parameter(
            torch.cat([layers.table(rows, width, xavier=xavier) for rows in (self.n_users, self.n_items)])
        )

    def split(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The users' rows and the items' rows.

        Args:
            nodes: A table of users above items.
        """
        users, items = nodes.split([self.n_users, self.n_items])
        return users, items

    def node_numbers(self, batch: Batch) -> Tensor:
        """Where the users, positives and negatives are in a table of users above items.

        Args:
            batch: The step's examples.
        """
        return torch.cat([batch.users, batch.items + self.n_users])

    def batch_rows(self, nodes: Tensor | list[Tensor], batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Look up the users, the positives and the negatives.

        Args:
            nodes: A table of users above items, or several, whose rows are joined.
            batch: The step's examples.
        """
        # One look-up has one dense gradient; and unlike `nodes[index]` it adds up in a fixed order.
        index = self.node_numbers(batch)
        if isinstance(nodes, list):
            nodes = torch.cat([part.index_select(0, index) for part in nodes], dim=1)
        else:
            nodes = nodes.index_select(0, index)
        users, positives, negatives = nodes.chunk(3)
        return users, positives, negatives

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        self._kept = None
        return self.loss(self._batch(interaction))

    def _batch(self, interaction: Interaction) -> Batch:
        return Batch(interaction[self.USER_ID], interaction[self.ITEM_ID], interaction[self.NEG_ITEM_ID])

    def predict(self, interaction: Interaction) -> Tensor:
        users, items = self.final_vectors()
        return dot(users[interaction[self.USER_ID]], items[interaction[self.ITEM_ID]])

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return self.as_scorer().scores(interaction[self.USER_ID].cpu().numpy()).reshape(-1)

    @torch.no_grad()
    def final_vectors(self) -> tuple[Tensor, Tensor]:
        """`vectors` in evaluation mode, computed once until training goes on or weights are loaded."""
        if self._kept is None:
            with self._evaluating():
                self._kept = self.vectors()
        return self._kept

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        was_training = self.training
        super().train(False)
        try:
            yield
        finally:
            super().train(was_training)

    def train(self, mode: bool = True) -> "MultiModalRecommender":
        if mode:
            self._kept = None
        return super().train(mode)

    def _apply(self, *args: Any, **kwargs: Any) -> "MultiModalRecommender":
        self._kept = None  # it would stay behind on the old device
        return super()._apply(*args, **kwargs)

    def get_extra_state(self) -> str:
        return self.fingerprint

    def set_extra_state(self, state: str) -> None:
        self._kept = None
        if state != self.fingerprint:
            raise InputError(
                "These weights were trained on other ids or another split: the dataset's files have changed. "
                "Restore them, or train again."
            )
