"""MGCN: "Multi-View Graph Convolutional Network for Multimedia Recommendation", Yu et al., ACM MM 2023.

C = LightGCN([P ; Q]);  J_m = S_m^n (Q * gate(Aff(F_m))), with S_m a content graph;  H_m = [Rn J_m ; J_m]
K = attention over the H_m;  D = (K + sum_m gate(C) * (H_m - K)) / (modalities + 1)
Y = C + D;  s(u, i) = <Y_u, Y_i>;  loss = BPR + lambda |Y|^2 + gamma InfoNCE(D, C), for users and for items
"""

import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.repeats import Distinct, distinct
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import knn_graph
from recbole_mm.model_options import Count, FeatureMapOptions, Positive, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class MGCNOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    n_item_layers: Count  # n
    knn_k: Size
    contrastive_weight: Weight  # gamma
    temperature: Positive
    reg_weight: Weight  # lambda
    trainable_features: bool  # true also trains the feature tables, as MMRec does


class MGCN(MultiModalRecommender):
    """Gates item IDs by content, spreads them over content graphs, and fuses the views by behaviour."""

    options: MGCNOptions
    id_tables = IdTables(nodes=["ids"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, pairs, width = self.frozen_features(config, dataset), dataset.pairs(), self.options.embedding_size
        self.ids = self.node_table(width)
        self.graph, self.to_users = graphs.adjacency(pairs), SparseMatrix(graphs.normalised_pairs(pairs))
        self.project = layers.FeatureMaps(features.values(), width, trainable=self.options.trainable_features)
        self.item_graphs = nn.ModuleList(map(SparseMatrix, self.view_graphs(features)))
        self.input_gates = nn.ModuleList(layers.gate(width) for _ in self.item_graphs)
        self.preference_gates = nn.ModuleList(layers.gate(width) for _ in self.item_graphs)
        self.add_fusion(width, len(features))

    def view_graphs(self, features: dict[str, Tensor]) -> list[sparse.csr_matrix]:
        return [knn_graph(rows, self.options.knn_k, self.config, weighted=True) for rows in features.values()]

    def add_fusion(self, width: int, modalities: int) -> None:
        self.scorer = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))

    def view_inputs(self) -> list[Tensor]:
        return self.project()

    def fuse(self, behaviour: Tensor, views: list[Tensor]) -> Tensor:
        """D, row by row."""
        stacked = torch.stack(views)
        common = (self.scorer(stacked).softmax(0) * stacked).sum(0)
        total = common
        for gate, view in zip(self.preference_gates, views, strict=True):
            total = total.addcmul(gate(behaviour), view - common)
        return total / (len(views) + 1)

    def spread_views(self) -> list[Tensor]:
        """Each J_m."""
        ids = self.split(self.ids)[1]
        gates = self.held(lambda: [gate(rows) for gate, rows in zip(self.input_gates, self.view_inputs(), strict=True)])
        return [
            graphs.power(graph, ids * gate, self.options.n_item_layers)  # type: ignore[arg-type]
            for graph, gate in zip(self.item_graphs, gates, strict=True)
        ]

    def encode(self, users: Tensor, items: Tensor, spread: list[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """C and D of these users, above those of these items."""
        spread = spread or self.spread_views()
        behaviour = graphs.propagate(self.graph, self.ids, self.options.n_layers)
        behaviour = behaviour.index_select(0, torch.cat([users, items + self.n_users]))
        to_users = self.to_users.chosen_rows(users)
        return behaviour, self.fuse(
            behaviour, [torch.cat([to_users(rows), rows.index_select(0, items)]) for rows in spread]
        )

    def encoded_rows(self, nodes: Tensor) -> Distinct:
        return distinct(nodes)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(torch.add(*self.encode(*self.everyone())))

    def loss(self, batch: Batch) -> Tensor:
        users, items = self.encoded_rows(batch.users), self.encoded_rows(batch.items)
        return self.encoded_loss(users, items, *self.encode(users.ids, items.ids))

    def encoded_loss(self, users: Distinct, items: Distinct, behaviour: Tensor, side: Tensor) -> Tensor:
        places = torch.cat([users.position, len(users.ids) + items.position])
        rows = (behaviour + side).index_select(0, places).chunk(3)
        contrast = sum(
            losses.info_nce(
                side.index_select(0, own.ids),
                behaviour.index_select(0, own.ids),
                self.options.temperature,
                counts=own.counts,
            )
            for own in map(distinct, places.chunk(3)[:2])
        )
        penalty = losses.squared_norm(*rows)
        return losses.bpr(*rows) + self.options.reg_weight * penalty + self.options.contrastive_weight * contrast
