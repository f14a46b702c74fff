"""TMFUN: a reconstruction of "Attention-guided Multi-step Fusion: A Hierarchical Fusion Network for Multimodal
Recommendation", Zhou et al., SIGIR 2023, from its abstract, on the backbone of MICRO (Zhang et al., 2022).

    [X ; E] = LightGCN([P ; Q]);  H_m = (c kNN(F_m) + (1 - c) kNN(Aff_m(F_m))) Q
    early:  Z = sum over m of softmax_m(<E, Z_m> / sqrt(d)) Z_m, with Z_m = unit(Aff_m(F_m));  H_f = kNN(Z) Q
    middle: H_c = attention over the H_m;  late: H = attention over H_c and H_f
    s(u, i) = <X_u, E_i + unit(H_i)>;  loss = BPR + lambda |rows|^2 + gamma sum over the views of NCE(view, H)
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses, neighbours
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import knn_graph
from recbole_mm.model_options import Count, FeatureMapOptions, Positive, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class TMFUNOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    knn_k: Size
    initial_graph_share: Share  # c: of the graph from the features as given, against the learned one
    contrastive_weight: Weight  # gamma
    temperature: Positive
    reg_weight: Weight  # lambda


class TMFUN(MultiModalRecommender):
    """Fuses graphs of item content in three steps of attention, and aligns them by contrast."""

    options: TMFUNOptions
    id_tables = IdTables(nodes=["ids"])
    present: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, width = self.frozen_features(config, dataset), self.options.embedding_size
        self.ids = self.node_table(width)
        self.graph = graphs.adjacency(dataset.pairs())
        self.project = layers.FeatureMaps(features.values(), width)
        self.register_buffer("present", neighbours.presence(features.values()), persistent=False)
        self.first_graphs = nn.ModuleList(
            SparseMatrix(knn_graph(rows, self.options.knn_k, config, weighted=True)) for rows in features.values()
        )
        self.middle, self.late = (
            nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False)) for _ in range(2)
        )
        self.epoch_graphs: list[SparseMatrix] = []

    def start_epoch(self) -> None:
        self.epoch_graphs = []

    def learned_graphs(self, items: Tensor) -> list[graphs.Graph]:
        """One for each modality, then that of Z. They carry gradient in an epoch's first step only."""
        if self.training and self.epoch_graphs:
            return list(self.epoch_graphs)
        units = functional.normalize(torch.stack(self.project()), dim=2)
        logits = (losses.dot(units, items) / items.shape[1] ** 0.5).masked_fill(~self.present, -1e4)
        early = (logits.softmax(0)[..., None] * units).sum(0)
        views = zip((*units, early), (*self.present, self.present.any(0)), strict=True)
        learned = [neighbours.with_gradient(rows, self.options.knn_k, present).symmetric() for rows, present in views]
        if self.training:
            self.epoch_graphs = [SparseMatrix(graph.graph(weighted=True)).to(items.device) for graph in learned]
        return list(learned)

    def views(self) -> tuple[Tensor, Tensor, Tensor]:
        """X, E, and the stack of every H_m and H_f."""
        users, items = self.split(graphs.propagate(self.graph, self.ids, self.options.n_layers))
        start, share = self.split(self.ids)[1], self.options.initial_graph_share
        *learned, early = (graph @ start for graph in self.learned_graphs(items))
        first = (graph(start) for graph in self.first_graphs)
        return (
            users,
            items,
            torch.stack([*(new.lerp(old, share) for new, old in zip(learned, first, strict=True)), early]),
        )

    def fuse(self, views: Tensor) -> Tensor:
        both = torch.stack([(self.middle(views[:-1]).softmax(0) * views[:-1]).sum(0), views[-1]])
        return (self.late(both).softmax(0) * both).sum(0)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items, views = self.views()
        return users, items + functional.normalize(self.fuse(views))

    def loss(self, batch: Batch) -> Tensor:
        users, items, views = self.views()
        chosen, _, _, position = distinct(batch.items)
        views = views.index_select(1, chosen)
        fused = self.fuse(views)
        final = (items.index_select(0, chosen) + functional.normalize(fused)).index_select(0, position)
        rows = users.index_select(0, batch.users), *final.chunk(2)
        positives = distinct(position[: len(batch.users)])
        anchor, once = fused.index_select(0, positives.ids), positives.counts.sign()
        contrast = sum(
            losses.info_nce(view, anchor, self.options.temperature, counts=once)
            for view in views.index_select(1, positives.ids)
        )
        penalty = self.options.reg_weight * losses.squared_norm(*rows)
        return losses.bpr(*rows) + penalty + self.options.contrastive_weight * contrast
