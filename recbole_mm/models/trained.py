"""A model as it is stored, and the way by content neighbours in which any model can rank new items."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from dataset_converters.errors import InputError
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.new_items import NewItems
from recbole_mm.encoders import frozen
from recbole_mm.options import Options

NEIGHBOURS = 20
_SHARPNESS = 10  # of the softmax over the neighbours' cosines


@dataclass(frozen=True)
class Trained:
    config: Options
    weights: Mapping[str, Any]
    scorer: Scorer
    sold: Tensor  # the items with a training interaction
    features: Callable[[], dict[str, Tensor]]  # the catalogue's; row 0 is their mean

    def load(self, module: nn.Module, prefix: str) -> nn.Module:
        """`module`, built for the new items, with the stored weights under `prefix`."""
        stored = {name.removeprefix(prefix): value for name, value in self.weights.items() if name.startswith(prefix)}
        for name, parameter in module.named_parameters():
            parameter.data = stored[name].clone()  # some shapes follow the catalogue, such as its longest text
        module.load_state_dict(stored)
        return module.eval()

    def new_features(self, new: NewItems) -> dict[str, Tensor]:
        """Without the padding. An item that lacks a modality takes the catalogue's mean."""
        encoded = {name: frozen.features(name, content, self.config) for name, content in new.content.items()}
        known = self.features()
        return {name: rows.values.where(rows.present[:, None], known[name][0])[1:] for name, rows in encoded.items()}

    def of_usual_length(self, vectors: Tensor) -> Tensor:
        """Content alone gives shorter vectors than sales do, and so scores that could never come first."""
        return functional.normalize(vectors) * self.scorer.items[self.sold].norm(dim=1).median()


def encode(module: nn.Module, new: NewItems, chunk_size: int) -> Tensor:
    return torch.cat([module(items) for items in torch.arange(1, len(new.ids) + 1).split(chunk_size)])


@torch.no_grad()
def with_new_items(model: type, trained: Trained, new: NewItems) -> Scorer:
    """The scorer with a column for each new item: the model's own way if it has one."""
    if not new.content and not new.fields:
        raise InputError("The run has no item content, so nothing tells it what a new item is like.")
    with torch.random.fork_rng(devices=[]):
        return getattr(model, "with_new_items", by_neighbours)(trained, new)


def by_neighbours(trained: Trained, new: NewItems) -> Scorer:
    """A new item scores the weighted mean of the scores of the sold items with the most similar content."""
    known, scorer = trained.features(), trained.scorer

    def joined(features: Mapping[str, Tensor]) -> Tensor:
        return functional.normalize(
            torch.cat([functional.normalize(features[name] - known[name][0]) for name in known], dim=1)
        )

    catalogue, k = joined(known)[trained.sold], min(NEIGHBOURS, len(trained.sold))
    nearest = [(rows @ catalogue.T).topk(k) for rows in joined(trained.new_features(new)).split(256)]
    cosines, columns = (torch.cat(part) for part in zip(*nearest, strict=True))
    entries = (_SHARPNESS * cosines).softmax(1).ravel().numpy(), trained.sold[columns].ravel().numpy()
    mix = sparse.csr_matrix((*entries, np.arange(0, columns.numel() + 1, k)), (len(new.ids), len(scorer.items)))
    vectors = torch.from_numpy(mix @ scorer.items.numpy())
    return scorer.with_items(vectors, None if scorer.votes is None else scorer.votes @ mix.T)
