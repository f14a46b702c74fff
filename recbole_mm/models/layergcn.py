"""LayerGCN: "Layer-refined Graph Convolutional Networks for Recommendation", Zhou et al., ICDE 2023.

E_0 = [P ; Q];  T = G E_(l-1);  E_l = cos(T, E_0) T, row by row;  [X ; Y] = E_1 + ... + E_L;  s(u, i) = <X_u, Y_i>
G is LightGCN's graph, thinned in each training epoch: by degree and uniformly in turn
loss = the batch's sum of BPR + lambda |rows of E_0|^2 / 2
"""

import torch
from scipy import sparse
from torch import Tensor

from recbole_mm.blocks import graphs, losses
from recbole_mm.blocks.sparse import Redrawn
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Dropout, ModelOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class LayerGCNOptions(ModelOptions):
    embedding_size: Size
    n_layers: Size  # L
    edge_dropout: Dropout
    reg_weight: Weight  # lambda


class LayerGCN(MultiModalRecommender):
    """LightGCN on a pruned graph, with each layer weighted by its similarity to the ID embeddings."""

    options: LayerGCNOptions
    id_tables = IdTables(nodes=["ids"])
    reads_content = False
    draws: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.ids = self.node_table(self.options.embedding_size)
        self.weighted_pairs = graphs.normalised_pairs(self.train_pairs)
        self.graph = (
            Redrawn(graphs.bipartite(self.weighted_pairs), self.draw_graph, symmetric=True)
            if self.options.edge_dropout
            else graphs.adjacency(self.train_pairs)
        )
        self.register_buffer("draws", torch.tensor(0))  # saved, so that a resumed run keeps its turn

    def draw_graph(self) -> sparse.csr_matrix:
        odds = self.train_pairs if self.draws % 2 else self.weighted_pairs
        self.draws += 1
        return graphs.thinned(odds.tocoo(), 1 - self.options.edge_dropout)

    def nodes(self) -> Tensor:
        first, *others = graphs.refined_layers(self.graph, self.ids, losses.unit(self.ids), self.options.n_layers)
        return sum(others, first)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.nodes())

    def loss(self, batch: Batch) -> Tensor:
        penalty = self.options.reg_weight * losses.squared_norm(*self.batch_rows(self.ids, batch))
        return len(batch.users) * (losses.bpr(*self.batch_rows(self.nodes(), batch)) + penalty)
