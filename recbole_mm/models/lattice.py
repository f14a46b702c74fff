"""LATTICE: "Mining Latent Structures for Multimedia Recommendation", Zhang et al., ACM MM 2021.

O_m = the kNN graph of F_m;  T_m = that of Aff_m(F_m);  w = softmax of learned logits
S = (1 - c) Sym(sum_m w_m T_m) + c sum_m w_m O_m, rebuilt with gradient at each epoch's first step
[X ; H] = mean of layers of [P ; Q] on D^-1 (J + I);  Y = H + unit(S^n Q);  s(u, i) = <X_u, Y_i>
"""

import torch
from torch import Tensor, nn

from recbole_mm.blocks import graphs, layers, losses, neighbours
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import content_neighbours
from recbole_mm.model_options import Count, FeatureMapOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class LATTICEOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    n_item_layers: Count  # n
    knn_k: Size
    initial_graph_share: Share  # c: of the graph from the features as given, against the learned one
    reg_weight: Weight
    trainable_features: bool  # true also trains the feature tables, as MMRec does


class LATTICE(MultiModalRecommender):
    """Learns a graph of items from their content, and adds it to a user-item GCN."""

    options: LATTICEOptions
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
        self.modality_logits = nn.Parameter(torch.full((len(features),), 0.5))
        self.register_buffer("present", neighbours.presence(features.values()), persistent=False)
        first = [content_neighbours(rows, self.options.knn_k, config) for rows in features.values()]
        self.register_buffer("first_columns", torch.cat([part.columns for part in first], dim=1), persistent=False)
        self.register_buffer(
            "first_weights", torch.cat([part.symmetric().scores for part in first], dim=1), persistent=False
        )
        self.item_graph: SparseMatrix | None = None

    def start_epoch(self) -> None:
        self.item_graph = None

    def learned_graph(self) -> neighbours.Neighbours:
        """S as a few weighted columns a row."""
        modalities = zip(self.project(), self.present, strict=True)
        parts = (neighbours.with_gradient(rows, self.options.knn_k, present) for rows, present in modalities)
        columns, cosines = zip(*parts, strict=True)
        mix = self.modality_logits.softmax(0).repeat_interleave(columns[0].shape[1])
        learned = neighbours.Neighbours(torch.cat(columns, dim=1), mix * torch.cat(cosines, dim=1)).symmetric().scores
        share = self.options.initial_graph_share
        weights = torch.cat([(1 - share) * learned, share * mix * self.first_weights], dim=1)
        return neighbours.Neighbours(torch.cat([*columns, self.first_columns], dim=1), weights)

    def vectors(self) -> tuple[Tensor, Tensor]:
        related = self.split(self.ids)[1]
        if self.training and self.item_graph is not None:
            related = graphs.power(self.item_graph, related, self.options.n_item_layers)
        else:
            graph = self.learned_graph()
            related = graphs.power(graph, related, self.options.n_item_layers)
            if self.training:
                self.item_graph = SparseMatrix(graph.graph(weighted=True)).to(related.device)
        users, items = self.split(graphs.propagate(self.graph, self.ids, self.options.n_layers))
        return users, items + losses.unit(related)

    def loss(self, batch: Batch) -> Tensor:
        rows = batch.rows(*self.vectors())
        return losses.bpr(*rows) + self.options.reg_weight * losses.squared_norm(*rows)
