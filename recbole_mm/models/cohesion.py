"""COHESION: "Composite Graph Convolutional Network with Dual-Stage Fusion for Multimodal Recommendation",
Xu et al., SIGIR 2025. It has a branch g for each modality, and one whose features are the item IDs Q:

    X_0 = unit([P_g ; sqrt((Q^2 + MLP_g(F_g)^2) / 2)]);  X_l = cos(A X_(l-1), X_0) A X_(l-1);  H_g = X_0 + ... + X_L
    H = [H_id | H_1 | ...];  X = (I + U) H_users;  Y = (I + S) H_items;  s(u, i) = <X_u, Y_i>
    loss = BPR, with each branch's margin weighted by 1 - the softmax of the margins, + lambda P^2
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.blocks.user_graph import user_graph
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import frozen_item_graph
from recbole_mm.model_options import Count, Dropout, FeatureMapOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class COHESIONOptions(FeatureMapOptions):
    embedding_size: Size
    hidden_size: Size  # of the MLPs
    n_layers: Count  # L
    edge_dropout: Dropout
    user_knn_k: Size  # of U, which is DualGNN's
    knn_k: Size  # of S, which is FREEDOM's
    text_weight: Share  # in S; the other modalities share the rest
    reg_weight: Weight  # lambda


class COHESION(MultiModalRecommender):
    """Fuses IDs into each modality before its graph network, and smooths the result over user and item graphs."""

    options: COHESIONOptions
    id_tables = IdTables(users=["id_preferences", "preferences.*"], items=["items"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        features, pairs, width = self.frozen_features(config, dataset), dataset.pairs(), options.embedding_size
        self.graph = graphs.thinned_adjacency(pairs, options.edge_dropout)
        self.user_graph = user_graph(pairs, options.user_knn_k)
        self.item_graph = frozen_item_graph(features, options.knn_k, options.text_weight, config)
        self.items = layers.table(self.n_items, width, xavier="normal")
        self.preferences = nn.ParameterList(layers.table(self.n_users, width, xavier="normal") for _ in features)
        self.project = nn.ModuleList(
            layers.FeatureMap(rows, layers.mlp(rows.shape[1], options.hidden_size, width)) for rows in features.values()
        )
        # The reference cuts the ID branch off from the gradient, so its own weights stay at their random start.
        self.id_preferences = layers.table(self.n_users, width, xavier="normal", trainable=False)
        self.project_ids = layers.mlp(width, options.hidden_size, width).requires_grad_(False)

    def branch(self, users: Tensor, content: Tensor) -> tuple[Tensor, Tensor]:
        """H_g, as the users' rows and the items'."""
        fused = ((self.items.square() + content.square()) / 2 + 1e-8).sqrt()
        start = losses.unit(torch.cat([users, fused]))
        return self.split(sum(graphs.refined_layers(self.graph, start, start, self.options.n_layers), start))

    def encode(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """X of these users and Y of these items, as rows x branches x width."""
        with torch.no_grad():
            branches = [self.branch(self.id_preferences, self.project_ids(self.items))]
        branches += [self.branch(own, project()) for own, project in zip(self.preferences, self.project, strict=True)]

        def smoothed(graph: SparseMatrix, rows: Tensor, side: int) -> Tensor:
            spread = graph.chosen_rows(rows)
            return torch.stack([both[side].index_select(0, rows) + spread(both[side]) for both in branches], dim=1)

        return smoothed(self.user_graph, users, 0), smoothed(self.item_graph, items, 1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.encode(*self.everyone())
        return users.flatten(1), items.flatten(1)

    def loss(self, batch: Batch) -> Tensor:
        users, items = self.encode(batch.users, batch.items)
        margins = losses.dot(users, torch.sub(*items.chunk(2)))
        ranking = functional.logsigmoid(losses.dot(1 - margins.detach().softmax(1), margins)).mean() / -math.log(2)
        penalty = losses.mean_square(*(table.index_select(0, batch.users) for table in self.preferences))
        return ranking + self.options.reg_weight * penalty
