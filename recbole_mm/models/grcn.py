"""GRCN: "Graph-Refined Convolutional Network for Multimedia Recommendation with Implicit Feedback",
Wei et al., ACM MM 2020.

    X_m = unit([P_m ; lrelu(Aff(F_m))]);  e_m = softmax of <X_m,a, X_m,b> over each node's neighbours
    C_m = X_m + e_m X_m;  W = relu(max over m of the sender's trust in m times e_m)
    H = Z + W Z + W W Z, with Z a table of unit rows;  Y = [H | C_1 | ...];  s(u, i) = <Y_u, Y_i>
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.edges import Edges, Weighted
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class GRCNOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    routing_rounds: Count  # in which users move towards the content of their items
    reg_weight: Weight
    prune_edges: bool  # an edge whose weight is negative gets none


class GRCN(MultiModalRecommender):
    """Weighs each interaction by how well the item's content suits the user, then convolves."""

    options: GRCNOptions
    id_tables: ClassVar[IdTables | None] = IdTables(users=["preferences.*"], nodes=["ids", "trust"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, pairs, width = self.frozen_features(config, dataset), dataset.pairs(), self.options.embedding_size
        n_nodes = self.n_users + self.n_items
        self.edges, self.to_users = Edges(graphs.bipartite(pairs)), Edges(pairs)
        self.ids = layers.table(n_nodes, width, xavier="normal")
        self.trust = layers.table(n_nodes, len(features), xavier="normal")
        self.preferences = nn.ParameterList(layers.table(self.n_users, width, xavier="normal") for _ in features)
        self.project = layers.FeatureMaps(features.values(), width, "normal")

    def nodes(self, features: list[Tensor]) -> list[Tensor]:
        """The parts of Y."""
        contents, attentions = [], []
        for preferences, projected in zip(self.preferences, features, strict=True):
            users, items = losses.unit(preferences), losses.unit(functional.leaky_relu(projected))
            for _ in range(self.options.routing_rounds):
                attention = self.to_users.softmax(self.to_users.dots(users, items))
                users = losses.unit(users + self.to_users.times(attention, items))
            start, cosines = torch.cat([users, items]), self.to_users.dots(users, items)
            # The edges to users come first, then the same ones reversed.
            attentions.append(
                self.edges.softmax(torch.cat([cosines, cosines.index_select(0, self.to_users.by_sender)]))
            )
            contents.append(self.edges.times(attentions[-1], start).add_(start))
        weights = (self.trust.index_select(0, self.edges.senders) * torch.stack(attentions, dim=1)).amax(1)
        refined = Weighted(self.edges, weights.relu() if self.options.prune_edges else weights)
        ids = graphs.propagate(refined, losses.unit(self.ids), self.options.n_layers, combine="sum")
        return [ids, *contents]

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(torch.cat(self.nodes(self.project()), dim=1))

    def loss(self, batch: Batch) -> Tensor:
        return self.ranking_loss(batch, self.project())

    def ranking_loss(self, batch: Batch, features: list[Tensor]) -> Tensor:
        users, positives, negatives = self.batch_rows(self.ids, batch)
        preferences = (table.index_select(0, batch.users) for table in self.preferences)
        penalty = losses.mean_square(users, torch.cat([positives, negatives]), *preferences)
        return losses.bpr(*self.batch_rows(self.nodes(features), batch)) + self.options.reg_weight * penalty
