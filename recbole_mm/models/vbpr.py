"""VBPR: "Visual Bayesian Personalized Ranking from Implicit Feedback", He and McAuley, AAAI 2016.

y_i = [Q_i | Aff(F_i)], with F all modalities side by side;  s(u, i) = <P_u, y_i>
loss = BPR + lambda (|P_u| + |y_i| + |y_j|) / B
"""

import torch
from torch import Tensor, nn

from recbole_mm.blocks import layers, losses
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.model_options import FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class VBPROptions(FeatureMapOptions):
    embedding_size: Size
    reg_weight: Weight  # lambda, on norms that are not squared


class VBPR(MultiModalRecommender):
    """Matrix factorisation whose item vectors are extended by a map of their features."""

    options: VBPROptions
    id_tables = IdTables(users=["users"], items=["items"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        width = self.options.embedding_size
        features = torch.cat(list(self.frozen_features(config, dataset).values()), dim=1)
        self.users, self.items = layers.table(self.n_users, 2 * width), layers.table(self.n_items, width)
        projection = layers.affine(features.shape[1], width, "normal")
        nn.init.zeros_(projection.bias)
        self.project = layers.FeatureMap(features, projection)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.users, torch.cat([self.items, self.project()], dim=1)

    def loss(self, batch: Batch) -> Tensor:
        items = torch.cat([self.items.index_select(0, batch.items), self.project(batch.items)], dim=1)
        rows = self.users.index_select(0, batch.users), *items.chunk(2)
        return losses.bpr(*rows) + self.options.reg_weight * losses.frobenius_norm(*rows)

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        weight, bias = (trained.weights[f"project.layer.{name}"] for name in ("weight", "bias"))
        mapped = torch.cat(list(trained.new_features(new).values()), dim=1) @ weight.T + bias
        vectors, probes = (
            nn.functional.pad(rows, (len(bias), 0))
            for rows in (mapped, trained.scorer.items[trained.probes, len(bias) :])
        )
        return trained.scorer.with_items(trained.gain(probes) * vectors)
