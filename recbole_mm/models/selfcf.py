"""SelfCF: "SelfCF: A Simple Framework for Self-supervised Collaborative Filtering", Zhou et al., ACM TORS 2023.

[X ; Y] = LightGCN([P ; Q]), on a graph that loses a uniformly drawn share of its edges in each training step
s(u, i) = <g(X_u), Y_i> + <X_u, g(Y_i)>;  C(a, b) = cos(g(a), b after dropout and without gradient)
loss = -(C(X_u, Y_i) + C(Y_i, X_u)) / 2 + lambda x the batch's sum of (|X_u|^2 + |Y_i|^2) / 2
"""

import torch
from torch import Tensor

from recbole_mm.blocks import graphs, layers, losses, noise
from recbole_mm.blocks.edges import Edges, Weighted
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, Dropout, ModelOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class SelfCFOptions(ModelOptions):
    embedding_size: Size
    n_layers: Count
    dropout: Dropout  # of the targets
    reg_weight: Weight  # lambda; it is on a sum, and so tied to the batch size


class SelfCF(MultiModalRecommender):
    """LightGCN that learns without negatives, as a user and an item predict each other's dropped-out vector."""

    options: SelfCFOptions
    id_tables = IdTables(nodes=["ids"])
    reads_content = False
    reads_negatives = False

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        width = self.options.embedding_size
        self.ids = self.node_table(width)
        self.edges = Edges(graphs.bipartite(graphs.normalised_pairs(self.train_pairs)))
        self.predictor = layers.affine(width, width)

    def nodes(self) -> Tensor:
        weights = self.edges.rows.weights
        if self.training:
            rate = torch.rand((), device=weights.device)
            weights = weights * torch.rand_like(weights).ge_(rate) / (1 - rate)
        return graphs.propagate(Weighted(self.edges, weights), self.ids, self.options.n_layers)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.split(self.nodes())
        return torch.cat([self.predictor(users), users], dim=1), torch.cat([items, self.predictor(items)], dim=1)

    def loss(self, batch: Batch) -> Tensor:
        rows = self.nodes().index_select(0, torch.cat([batch.users, self.n_users + batch.positives]))
        partners = noise.dropout(rows.detach().roll(len(batch.users), 0), self.options.dropout)
        agreement = losses.dot(losses.unit(self.predictor(rows)), losses.unit(partners)).mean()
        return self.options.reg_weight * len(rows) * losses.squared_norm(rows) - agreement
