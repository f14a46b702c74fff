"""A model as it is stored, and the way by content neighbours in which any model can rank new items."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from dataset_converters.errors import InputError
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.new_items import NewItems
from recbole_mm.features import frozen
from recbole_mm.options import Options
from recbole_mm.registry import is_multi_modal

NEIGHBOURS = 20
_PROBE_USERS, _PROBE_ITEMS = 500, 2000
_SHARPNESS = 10  # of the softmax over the neighbours' cosines


@dataclass(frozen=True)
class Trained:
    config: Options
    weights: Mapping[str, Any]
    scorer: Scorer
    pairs: sparse.csr_matrix  # of training
    features: Callable[[], dict[str, Tensor]]  # the catalogue's; row 0 is their mean

    @cached_property
    def warm_items(self) -> Tensor:
        """The items that have training interactions."""
        return torch.from_numpy(np.flatnonzero(self.pairs.getnnz(axis=0)))

    @cached_property
    def probes(self) -> Tensor:
        """Warm items on which to try out a way of scoring new ones."""
        return self.warm_items[:: -(-len(self.warm_items) // _PROBE_ITEMS)]

    def weights_under(self, prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in self.weights.items() if name.startswith(prefix)}

    def load(self, module: nn.Module, prefix: str) -> nn.Module:
        """`module`, built for the new items, with the stored weights under `prefix`."""
        stored = self.weights_under(prefix)
        for name, parameter in module.named_parameters():
            parameter.data = stored[name].clone()  # some shapes follow the catalogue, such as its longest text
        module.load_state_dict(stored)
        return module.eval()

    def new_features(self, new: NewItems) -> dict[str, Tensor]:
        """Without the padding. An item that lacks a modality takes the catalogue's mean."""
        encoded = {name: frozen.features(name, content, self.config) for name, content in new.content.items()}
        known = self.features()
        return {name: rows.values.where(rows.present[:, None], known[name][0])[1:] for name, rows in encoded.items()}

    def gain(self, probes_as_new: Tensor) -> float:
        """Content alone gives flatter scores than interactions do, which would never come first.

        This is the factor that gives the probes, scored as if they were new, their own 99th percentile.
        """
        active = np.flatnonzero(self.pairs.getnnz(axis=1))
        users = active[:: -(-len(active) // _PROBE_USERS)]
        unseen = torch.from_numpy(self.pairs[users][:, self.probes.numpy()].toarray() == 0)
        own, new = (
            float((self.scorer.users[users] @ items.T)[unseen].quantile(0.99))
            for items in (self.scorer.items[self.probes], probes_as_new)
        )
        return own / new if min(own, new) > 0 else 1.0


def encode(module: nn.Module, new: NewItems, chunk_size: int) -> Tensor:
    return torch.cat([module(items) for items in torch.arange(1, len(new.ids) + 1).split(chunk_size)])


@torch.no_grad()
def with_new_items(model: Any, trained: Trained, new: NewItems) -> Scorer:
    """The scorer with a column for each new item: the model's own way if it has one."""
    if not new.content and not new.fields:
        raise InputError("The run has no item content, so nothing tells it what a new item is like.")
    with torch.random.fork_rng(devices=[]):
        return model.with_new_items(trained, new) if is_multi_modal(model) else by_neighbours(trained, new)


def by_neighbours(trained: Trained, new: NewItems) -> Scorer:
    """A new item scores the weighted mean of the scores of the warm items with the most similar content."""
    known, scorer = trained.features(), trained.scorer

    # Centred at unit length, where no single huge value can drag the mean away.
    centres = {name: functional.normalize(rows[1:]).mean(0) for name, rows in known.items()}

    def joined(features: Mapping[str, Tensor]) -> Tensor:
        parts = (
            functional.normalize(functional.normalize(rows) - centres[name]) * (rows != known[name][0]).any(1, True)
            for name, rows in features.items()
        )  # a missing modality holds the mean, and counts for nothing
        return functional.normalize(torch.cat(list(parts), dim=1))

    catalogue, k = joined(known), min(NEIGHBOURS, len(trained.warm_items) - 1)
    warm = catalogue[trained.warm_items]

    def mix(queries: Tensor, skip: int) -> sparse.csr_matrix:
        nearest = [(rows @ warm.T).topk(skip + k) for rows in queries.split(256)]
        cosines, columns = (torch.cat(part)[:, skip:] for part in zip(*nearest, strict=True))
        entries = (_SHARPNESS * cosines).softmax(1).ravel().numpy(), trained.warm_items[columns].ravel().numpy()
        return sparse.csr_matrix((*entries, np.arange(0, columns.numel() + 1, k)), (len(queries), len(catalogue)))

    weights, items = mix(joined(trained.new_features(new)), skip=0), scorer.items.numpy()
    gain = trained.gain(torch.from_numpy(mix(catalogue[trained.probes], skip=1) @ items))
    similarities = None if scorer.similarities is None else scorer.similarities @ weights.T
    return scorer.with_items(gain * torch.from_numpy(weights @ items), similarities)
