"""PGL: "Mind Individual Information! Principal Graph Learning for Multimedia Recommendation", Yu et al., AAAI 2025.

Z = [unit(Aff(F_1)) | ...];  [X ; H] = LightGCN([P ; Z]) on a principal subgraph in training, on all edges after
Y = H + S Z, with S a frozen content graph;  s(u, i) = <X_u, Y_i>
loss = BPR + gamma x the mean, over users and items, of InfoNCE between two dropped-out copies
"""

from typing import Literal

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import svds
from torch import Tensor

from recbole_mm.blocks import graphs, layers, losses, noise
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import frozen_item_graph
from recbole_mm.model_options import Count, Dropout, FeatureMapOptions, Positive, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options

_SMALLEST_ENTRY = 1e-3


class PGLOptions(FeatureMapOptions):
    embedding_size: Size  # of each modality
    n_layers: Count
    n_item_layers: Count
    knn_k: Size
    text_weight: Share  # in the item graph; the other modalities share the rest
    subgraph: Literal["local", "global"]  # local: edges drawn in each epoch; global: from the leading singular vectors
    edge_dropout: Dropout  # of the local subgraph
    dropout: Dropout  # of the contrasted copies
    contrastive_weight: Weight  # gamma, which MMRec calls reg_weight
    temperature: Positive
    trainable_features: bool  # true also trains the feature tables, as MMRec does


class PGL(MultiModalRecommender):
    """Trains on a principal subgraph, with item vectors made of content alone."""

    options: PGLOptions
    id_tables = IdTables(users=["users"], items=["project.*.features"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        features, pairs, width = self.frozen_features(config, dataset), dataset.pairs(), options.embedding_size
        self.users = layers.table(self.n_users, *[width] * len(features))
        self.project = layers.FeatureMaps(features.values(), width, trainable=options.trainable_features)
        self.item_graph = frozen_item_graph(features, options.knn_k, options.text_weight, config)
        if options.subgraph == "local":
            self.graph = self.training_graph = graphs.thinned_adjacency(pairs, options.edge_dropout)
        else:
            self.graph, self.training_graph = graphs.adjacency(pairs), _principal_graph(pairs, width)

    def vectors(self) -> tuple[Tensor, Tensor]:
        content = torch.cat([losses.unit(rows) for rows in self.project()], dim=1)
        graph = self.training_graph if self.training else self.graph
        users, items = self.split(graphs.propagate(graph, torch.cat([self.users, content]), self.options.n_layers))
        return users, items + graphs.power(self.item_graph, content, self.options.n_item_layers)

    def loss(self, batch: Batch) -> Tensor:
        rows = batch.rows(*self.vectors())
        loss = losses.bpr(*rows)
        for side in rows[:2] if self.options.contrastive_weight else ():
            first, second = (noise.dropout(side, self.options.dropout) for _ in range(2))
            loss = loss + self.options.contrastive_weight / 2 * losses.info_nce(first, second, self.options.temperature)
        return loss


def _principal_graph(pairs: sparse.csr_matrix, width: int) -> SparseMatrix:
    """The leading singular triples, each scaled by a later singular value, without the small entries."""
    # Each singular value of the users x items block occurs twice in the square graph.
    rank = min(width // 2, min(pairs.shape) - 1)
    left, values, right = svds(graphs.normalised_pairs(pairs), rank, random_state=0)  # smallest first
    kept = max(rank // 4, 1)
    users = left[:, -kept:] * values[-kept:] * values[:kept]
    blocks = (part @ right[-kept:] for part in np.array_split(users, len(users) // 256 + 1))
    principal = sparse.vstack([sparse.csr_matrix(block * (abs(block) >= _SMALLEST_ENTRY)) for block in blocks])
    return SparseMatrix(graphs.bipartite(principal), symmetric=True)
