"""MICRO: "Latent Structure Mining with Contrastive Modality Fusion for Multimedia Recommendation",
Zhang et al., IEEE TKDE 2022.

    S_m = c kNN(F_m) + (1 - c) kNN(Aff_m(F_m)), rebuilt with gradient at each epoch's first step
    H_m = S_m^n Q;  H = attention over the H_m;  [X ; E] = mean of layers of [P ; Q] on D^-1 (J + I)
    s(u, i) = <X_u, E_i + unit(H_i)>;  loss = BPR + lambda |rows|^2 + gamma sum_m C_m
    C_m = the mean over all items of InfoNCE(H_m, H), with the other rows of H_m as further negatives
"""

import torch
from torch import Tensor, nn

from recbole_mm.blocks import graphs, layers, losses, neighbours
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import content_neighbours
from recbole_mm.model_options import BoundedTemperature, Count, FeatureMapOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class MICROOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    n_item_layers: Size  # n
    knn_k: Size
    initial_graph_share: Share  # c: of the graph from the features as given, against the learned one
    contrastive_weight: Weight  # gamma
    temperature: BoundedTemperature
    contrast_sample_size: Size | None  # the items whose denominators a step computes; ~ is all
    reg_weight: Weight  # lambda
    trainable_features: bool  # true also trains the feature tables, as the reference does


class MICRO(MultiModalRecommender):
    """Learns a graph of items for each modality, fuses them by attention, and aligns each with the fusion."""

    options: MICROOptions
    id_tables = IdTables(nodes=["ids"])
    present: Tensor
    first_columns: Tensor
    first_weights: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, width = self.frozen_features(config, dataset), self.options.embedding_size
        self.ids = self.node_table(width)
        self.graph = graphs.adjacency(dataset.pairs(), "row", self_loops=True)
        self.project = layers.FeatureMaps(features.values(), width, trainable=self.options.trainable_features)
        self.scorer = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))
        self.register_buffer("present", neighbours.presence(features.values()), persistent=False)
        first = [content_neighbours(rows, self.options.knn_k, config).symmetric() for rows in features.values()]
        self.register_buffer("first_columns", torch.stack([part.columns for part in first]), persistent=False)
        self.register_buffer("first_weights", torch.stack([part.scores for part in first]), persistent=False)
        self.epoch_graphs = nn.ModuleList()

    def start_epoch(self) -> None:
        self.epoch_graphs = nn.ModuleList()

    def item_graphs(self) -> list[graphs.Graph]:
        """Each S_m. They carry gradient in an epoch's first step only."""
        if self.training and self.epoch_graphs:
            return [graph for graph in self.epoch_graphs if isinstance(graph, SparseMatrix)]
        share, mixed = self.options.initial_graph_share, []
        for modality, rows in enumerate(self.project()):
            learned = neighbours.with_gradient(rows, self.options.knn_k, self.present[modality]).symmetric()
            columns = torch.cat([self.first_columns[modality], learned.columns], dim=1)
            weights = torch.cat([share * self.first_weights[modality], (1 - share) * learned.scores], dim=1)
            mixed.append(neighbours.Neighbours(columns, weights))
        if self.training:
            self.epoch_graphs.extend(SparseMatrix(graph.graph(weighted=True)).to(self.ids.device) for graph in mixed)
        return list(mixed)

    def encode(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """X, E, unit(H), and the stack of the H_m."""
        start = self.split(self.ids)[1]
        views = torch.stack([graphs.power(graph, start, self.options.n_item_layers) for graph in self.item_graphs()])
        fused = (self.scorer(views).softmax(0) * views).sum(0)
        return *self.split(graphs.propagate(self.graph, self.ids, self.options.n_layers)), losses.unit(fused), views

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items, fused, _ = self.encode()
        return users, items + fused

    def contrast(self, view: Tensor, fused: Tensor) -> Tensor:
        """C_m, of unit rows without the padding. Sampling the denominators leaves it and its gradient unbiased."""
        anchors = torch.randperm(len(view), device=view.device)[: self.options.contrast_sample_size]
        queries = view.index_select(0, anchors) / self.options.temperature
        shares, keys = torch.full_like(queries[:, 0], 1 / len(anchors)), torch.cat([view, fused])
        denominators = losses.log_partition(queries, keys, shares, bounded=True, excluded=anchors)
        return denominators - losses.dot(view, fused).mean() / self.options.temperature

    def loss(self, batch: Batch) -> Tensor:
        users, items, fused, views = self.encode()
        rows = batch.rows(users, items + fused)
        contrast = sum(self.contrast(view, fused[1:]) for view in losses.unit(views[:, 1:]))
        penalty = self.options.reg_weight * losses.squared_norm(*rows)
        return losses.bpr(*rows) + penalty + self.options.contrastive_weight * contrast
