"""DualGNN: "Dual Graph Neural Network for Multimedia Recommendation", Wang et al., IEEE TMM 2021.

X_m = unit([P_m ; MLP(F_m)]);  H_m = X_m + A X_m + A^2 X_m
Y_i = sum_m H_m,i;  a_u = sum_m w_m,u H_m,u;  X = a + U a;  s(u, i) = <X_u, Y_i>
U = softmax of the numbers of items that a user shares with each of the k users who share most
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.user_graph import user_graph
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class DualGNNOptions(FeatureMapOptions):
    embedding_size: Size
    hidden_size: Size  # of the MLP
    n_layers: Count
    user_knn_k: Size  # k
    reg_weight: Weight


class DualGNN(MultiModalRecommender):
    """A LightGCN for each modality, weighted by each user, and a graph of users with shared items."""

    options: DualGNNOptions
    id_tables = IdTables(users=["modality_weights", "preferences.*"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, pairs, width = self.frozen_features(config, dataset), dataset.pairs(), self.options.embedding_size
        self.graph, self.user_graph = graphs.adjacency(pairs), user_graph(pairs, self.options.user_knn_k)
        self.preferences = nn.ParameterList(layers.table(self.n_users, width, xavier="normal") for _ in features)
        self.modality_weights = nn.Parameter(layers.table(self.n_users, len(features), xavier="normal").softmax(1))
        self.project = nn.ModuleList(
            layers.FeatureMap(rows, layers.mlp(rows.shape[1], self.options.hidden_size, width))
            for rows in features.values()
        )
        self.add_item_graph(features)

    def add_item_graph(self, features: dict[str, Tensor]) -> None:
        """DualGNN has none."""

    def join(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """From nodes x modalities x width to one vector a node."""
        return users.sum(1), items.sum(1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        starts = [
            torch.cat([preferences, project()])
            for preferences, project in zip(self.preferences, self.project, strict=True)
        ]
        start = functional.normalize(torch.stack(starts, dim=1), dim=2)
        nodes = graphs.propagate(self.graph, start.flatten(1), self.options.n_layers, combine="sum")
        users, items = self.split(nodes.view_as(start))
        users, items = self.join(users * self.modality_weights[..., None], items)
        return users + self.user_graph @ users, items

    def loss(self, batch: Batch) -> Tensor:
        preferences = (table.index_select(0, batch.users) for table in self.preferences)
        penalty = losses.mean_square(*preferences, self.modality_weights)
        return losses.bpr(*batch.rows(*self.vectors()), base=2) + self.options.reg_weight * penalty
