"""Feeds RecBole's sequential models from our events, so that they share every other model's split and masks."""

import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import torch
from recbole.data.dataloader import TrainDataLoader
from recbole.data.interaction import Interaction
from recbole.data.transform import Equal, construct_transform
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from dataset_converters.errors import InputError
from recbole_mm.blocks.histories import Query
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.options import Options, refusals
from recbole_mm.training.stock_trainer import StockTrainer

logger = logging.getLogger(__name__)


def list_fields(config: Options, query: Query, n_items: int) -> Interaction:
    """The query's histories as RecBole has them: padded on the right, with their lengths."""
    lengths, width = query.items.count_nonzero(dim=1), query.items.shape[1]
    items = query.items.gather(1, (torch.arange(width) - lengths[:, None]) % width)
    name = config["ITEM_ID_FIELD"] + config["LIST_SUFFIX"]
    fields = {name: items, config["ITEM_LIST_LENGTH_FIELD"]: lengths}
    if config["model"] == "DIEN":  # its auxiliary loss sets another item against each one of the history
        others = (items + torch.randint_like(items, n_items - 2)) % (n_items - 1) + 1
        fields[config["NEG_PREFIX"] + name] = others * (items > 0)
    return Interaction(fields)


def examples(config: Options, train: MultiModalDataset) -> MultiModalDataset:
    """A dataset with a row for each training event but a user's first, which holds the events before it."""
    _check_features(config, train)
    events, length = train.events, config["MAX_ITEM_LIST_LENGTH"]
    targets = torch.where(torch.arange(len(events.items)) > events.starts[events.users])[0]
    if not len(targets):
        raise InputError(f"{config['model']} has no sequence to learn from: no user has two training events.")
    users = events.users[targets]
    rows = list_fields(config, events.query(users, length, targets), train.item_num)
    rows.update(Interaction({train.uid_field: users, train.iid_field: events.items[targets]}))
    dataset = train.copy(rows)
    dataset.counter = train.counter  # metrics of popularity count the same pairs for every model
    # The copy is shallow, and other models of a comparison must not find the new field.
    for name in ("field2type", "field2source", "field2seqlen"):
        setattr(dataset, name, dict(getattr(train, name)))
    lists = train.iid_field + config["LIST_SUFFIX"]
    dataset.set_field_property(lists, FeatureType.TOKEN_SEQ, FeatureSource.INTERACTION, length)
    return dataset


def _check_features(config: Options, train: MultiModalDataset) -> None:
    loaded = train.fields(source=[FeatureSource.ITEM])
    if config["selected_features"] is not None and not set() < set(config["selected_features"]) <= set(loaded):
        raise InputError(
            f"{config['model']} reads the item columns in selected_features, {config['selected_features']}, and the "
            f"loaded ones are {sorted(loaded)}. Name columns of {train.dataset_name}.item there and in load_col's item."
        )


def loaders(config: Options, pairs: TrainDataLoader, *held_out: Any) -> tuple[Any, ...]:
    """From RecBole's loaders of pairs: one of the examples, with the same negatives, and those of the other parts."""
    train = pairs._dataset
    for loader in held_out:
        loader.transform = Equal(config)  # their rows have no lists until the trainer adds them
    if train.split_order == "random":
        logger.warning(
            "%s predicts the next item, but no times show that the held-out events come last. "
            "For a fair test, split by time or leave-one-out.",
            config["model"],
        )
    return TrainDataLoader(config, examples(config, train), pairs._sampler, shuffle=config["shuffle"]), *held_out


def build(config: Any, dataset: MultiModalDataset) -> Any:
    """The model on its examples. Some print as they are built, and standard output is for results."""
    with refusals(f"build {config['model']} with these settings"), redirect_stdout(sys.stderr):
        return config.model_class(config, dataset)


class SequentialTrainer(StockTrainer):
    """Gives each evaluated user the events before the evaluated part."""

    def __init__(self, config: Any, model: Any) -> None:
        super().__init__(config, model)
        self.test_batch_size = 0  # sends all of RecBole's scoring of pairs through `_spilt_predict`
        model.other_parameter_name = []  # these are whole layers, whose weights the state_dict has already

    def _train_epoch(self, train_data: Any, epoch_idx: int, show_progress: bool = False) -> Any:
        # The models check few of their options, and fail here on too short a list or too few items.
        with refusals(f"train {self.config['model']} with these settings on this dataset"):
            return super()._train_epoch(train_data, epoch_idx)

    def _turn_to(self, part: MultiModalDataset) -> None:
        super()._turn_to(part)
        self._part = part

    def queries(self, rows: Interaction) -> Interaction:
        part = self._part
        query = part.earlier_events.query(rows[part.uid_field], self.config["MAX_ITEM_LIST_LENGTH"])
        query.items[:, -1].clamp_(min=1)  # the models fail on an empty list; such a user's scores are replaced
        queries = list_fields(self.config, query, part.item_num)
        queries[part.iid_field] = torch.ones_like(query.users)  # the CPR models read a target even when they rank
        queries.update(rows)
        # BERT4Rec's masks, the only other transform, are for training.
        inverse = self.config["transform"] == "inverse_itemseq"
        return construct_transform(self.config)(part, queries) if inverse else queries

    def _scores(self, predict: Callable[[Interaction], Tensor], rows: Interaction) -> Tensor:
        """Each row takes a pass over a history, so no more are scored at once than are trained on."""
        scores = []
        for chunk in torch.arange(len(rows)).split(self.config["train_batch_size"]):
            padded = chunk.expand(max(len(chunk), 2))  # some of the models squeeze a batch of one away
            scores.append(predict(self.queries(rows[padded]).to(self.device)).view(len(padded), -1)[: len(chunk)])
        return torch.cat(scores)

    def _spilt_predict(self, interaction: Interaction, batch_size: int) -> Tensor:
        return self._scores(self.model.predict, interaction.cpu()).flatten()

    def _full_sort_batch_eval(self, batched_data: Any) -> Any:
        users, hidden, *relevant = batched_data
        try:
            scores = self._scores(self.model.full_sort_predict, users)
        except NotImplementedError:  # DIN and DIEN score pairs only, which RecBole then makes
            return super()._full_sort_batch_eval(batched_data)
        scores[:, 0] = scores[hidden] = -torch.inf
        return users, self._cold.rescored(users[self._part.uid_field], scores), *relevant
