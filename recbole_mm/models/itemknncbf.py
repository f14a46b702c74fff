"""ItemKNNCBF: the content baseline of "Are We Really Making Much Progress?", Ferrari Dacrema et al., RecSys 2019.

S[a, b] = <f_a, f_b> / (|f_a| |f_b| + h) for each item a's k nearest, with f all modalities side by side
s(u, i) = the sum of S[a, i] over the user's items a
"""

import math

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import neighbours
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.encoders.item_graphs import modality_weights
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options


class ItemKNNCBF(MultiModalRecommender):
    """Each of a user's items votes for the items with the most similar content. Nothing is trained."""

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features = self.frozen_features(config, dataset)
        parts = list(features.values())
        if config["unit_modalities"]:
            weights = modality_weights(features, config["text_weight"])
            parts = [
                math.sqrt(weight) * functional.normalize(rows) for weight, rows in zip(weights, parts, strict=True)
            ]
        joined = torch.cat(parts, dim=1).to(config["device"])
        lengths = joined.norm(dim=1).clamp(min=1e-6)

        def similarities(rows: slice) -> Tensor:
            return joined[rows] @ joined.T / (lengths[rows, None] * lengths + config["shrink"])

        self.similar = neighbours.best(similarities, self.n_items, config["knn_k"]).graph(weighted=True)
        self.pairs = dataset.pairs()
        self.unused = nn.Parameter(torch.zeros(()))  # RecBole's trainer needs something to optimise

    def loss(self, batch: Batch) -> Tensor:
        return 0 * self.unused

    def predict(self, interaction: Interaction) -> Tensor:
        users, items = (interaction[field].cpu().numpy() for field in (self.USER_ID, self.ITEM_ID))
        votes = self.pairs[users].multiply(self.similar[:, items].T).sum(axis=1)
        return torch.tensor(np.asarray(votes).ravel(), device=self.unused.device)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        votes = self.pairs[interaction[self.USER_ID].cpu().numpy()] @ self.similar
        return torch.from_numpy(votes.toarray().ravel()).to(self.unused.device)
