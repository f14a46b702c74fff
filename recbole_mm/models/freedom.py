"""FREEDOM: "A Tale of Two Graphs: Freezing and Denoising Graph Structures for Multimodal Recommendation",
Zhou and Shen, ACM MM 2023.

    [X ; H] = LightGCN([P ; Q]) on a user-item graph that is thinned in each epoch
    Y = H + S^n Q, with S a frozen content graph;  s(u, i) = <X_u, Y_i>
    loss = BPR + lambda x the sum over modalities of BPR on <X_u, Aff_m(F_m,i)>
"""

from torch import Tensor

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import frozen_item_graph
from recbole_mm.model_options import Count, Dropout, FeatureMapOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class FREEDOMOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    n_item_layers: Count  # n
    knn_k: Size
    text_weight: Share  # in the item graph; the other modalities share the rest
    edge_dropout: Dropout
    modality_loss_weight: Weight  # lambda, which MMRec calls reg_weight
    trainable_features: bool  # true also trains the feature tables, as MMRec does


class FREEDOM(MultiModalRecommender):
    """LightGCN on a denoised user-item graph, plus a frozen graph of items with similar content."""

    options: FREEDOMOptions
    id_tables = IdTables(nodes=["ids"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        features, width = self.frozen_features(config, dataset), options.embedding_size
        self.ids = self.node_table(width)
        self.graph = graphs.thinned_adjacency(dataset.pairs(), options.edge_dropout)
        self.item_graph = frozen_item_graph(features, options.knn_k, options.text_weight, config)
        projected = features.values() if options.modality_loss_weight else []
        self.project = layers.FeatureMaps(projected, width, trainable=options.trainable_features)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.split(graphs.propagate(self.graph, self.ids, self.options.n_layers))
        return users, items + graphs.power(self.item_graph, self.split(self.ids)[1], self.options.n_item_layers)

    def loss(self, batch: Batch) -> Tensor:
        users, positives, negatives = batch.rows(*self.vectors())
        by_modality = sum(losses.bpr(users, *items.chunk(2)) for items in self.project(batch.items))
        return losses.bpr(users, positives, negatives) + self.options.modality_loss_weight * by_modality
