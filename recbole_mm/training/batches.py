"""An epoch's batches and negatives, drawn all at once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy import sparse

from dataset_converters.errors import InputError
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.models.history import EVENT
from recbole_mm.models.sequence import SequenceRecommender
from recbole_mm.options import Options
from recbole_mm.registry import is_multi_modal


def takes_our_batches(config: Options, model: Any) -> bool:
    """Other models and ways to sample are left to RecBole's own loader. `repeatable` changes only the negatives."""
    if not is_multi_modal(model):
        return False
    sampling, repeats = config["train_neg_sample_args"], config["repeatable"] and model.reads_negatives
    return sampling["distribution"] == "uniform" and not sampling["dynamic"] and not repeats


def contains(pairs: sparse.csr_matrix, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return np.asarray(pairs[users, items]).ravel() != 0


class Batches:
    """Training pairs, each with a negative that occurs in training but not for this user."""

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        self.dataset = self._dataset = dataset  # RecBole reads a loader's data under both names
        self.config, self.pairs = config, dataset.pairs()
        self.fields = (dataset.uid_field, dataset.iid_field, config["NEG_PREFIX"] + dataset.iid_field)
        repeats = config["train_neg_sample_args"]["sample_num"]
        self.users, self.items = (dataset.inter_feat[field].numpy().repeat(repeats) for field in self.fields[:2])
        self.pool = np.unique(self.items)
        self.size = min(config["train_batch_size"], math.ceil(len(self.users) / (config["min_steps"] or 1)))
        degrees = self.pairs.getnnz(axis=1)
        if degrees.max() == len(self.pool):
            raise InputError(
                f"User '{dataset.user_ids[degrees.argmax() - 1]}' has every item that occurs in training, "
                "so there is none to rank below them. Add items, or leave that user out."
            )

    def __len__(self) -> int:
        return math.ceil(len(self.users) / self.size)

    def __iter__(self) -> Iterator[Interaction]:
        triples = torch.from_numpy(np.stack([self.users, self.items, self.negatives()]))
        if self.config["shuffle"]:
            triples = triples[:, torch.randperm(len(self.users))]
        for batch in triples.to(self.config["device"]).split(self.size, dim=1):
            yield Interaction(dict(zip(self.fields, batch, strict=True)))

    def negatives(self) -> np.ndarray:
        drawn = np.empty_like(self.items)
        pending = np.arange(len(drawn))
        while len(pending):
            drawn[pending] = self.pool[torch.randint(len(self.pool), (len(pending),)).numpy()]
            pending = pending[contains(self.pairs, self.users[pending], drawn[pending])]
        return drawn


class Windows:
    """Each user's events, cut from the end into windows in which every event but the first is a target."""

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        self.dataset = self._dataset = dataset
        self.config, events = config, dataset.events
        users, numbers = events.users, torch.arange(len(events.items))
        is_target, after = numbers > events.starts[users], events.starts[users + 1] - 1 - numbers
        if not is_target.any():
            raise InputError(f"{config['model']} learns from sequences, and no user has two training events.")
        last = is_target & (after % config["history_length"] == 0)
        self.fields = {dataset.uid_field: users[last], dataset.iid_field: events.items[last], EVENT: numbers[last]}
        steps = max(math.ceil(int(is_target.sum()) / config["train_batch_size"]), config["min_steps"] or 1)
        self.count = min(steps, int(last.sum()))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Interaction]:
        """On average, a batch has `train_batch_size` targets."""
        order = (torch.randperm if self.config["shuffle"] else torch.arange)(len(self.fields[EVENT]))
        for rows in order.tensor_split(self.count):
            yield Interaction({name: values[rows] for name, values in self.fields.items()})


def batches_for(config: Options, model: type, dataset: MultiModalDataset) -> Batches | Windows:
    return (Windows if issubclass(model, SequenceRecommender) else Batches)(config, dataset)
