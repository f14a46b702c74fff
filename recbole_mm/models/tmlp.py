"""TMLP: "Beyond Graph Convolution: Multimodal Recommendation with Topology-aware MLPs", Huang et al., AAAI 2025.

E = unit([P ; [MLP_1(F_1) | ... | Q]]);  Y = E + A E + A^2 E;  s(u, i) = <Y_u, Y_i>
T = FREEDOM's content graph, pruned to each item's K neighbours whose own neighbours are most like its own
loss = BPR - alpha x the mean of log(sum_b T_ab x_ab / sum_b x_ab) over the batch's items a and b,
       where x_ab = exp cos(Y_a, Y_b) and x_aa = 1
"""

import math
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses, neighbours
from recbole_mm.blocks.edges import Edges
from recbole_mm.blocks.repeats import Distinct, distinct
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import mixed_knn_graph
from recbole_mm.model_options import FeatureMapOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class TMLPOptions(FeatureMapOptions):
    embedding_size: Size  # of Q and of each modality
    hidden_size: Size  # of the two layers that map the features
    mlp_size: Size  # of the MLP that follows those
    mlp_layer_count: Size
    n_layers: Size
    knn_k: Size
    text_weight: Share  # in the item graph; the other modalities share the rest
    pruned_k: Size  # K
    contrastive_weight: Weight  # alpha


class TMLP(MultiModalRecommender):
    """MLPs learn a pruned content graph through a contrastive loss, in place of propagating over it."""

    options: TMLPOptions
    id_tables = IdTables(users=["users"], items=["items"])
    own_weights: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options, features = self.options, self.frozen_features(config, dataset)
        self.graph = graphs.adjacency(dataset.pairs())
        self.users = layers.table(self.n_users, (len(features) + 1) * options.embedding_size, xavier="normal")
        self.items = layers.table(self.n_items, options.embedding_size)
        self.project = nn.ModuleList(
            layers.FeatureMap(rows, _mlp(rows.shape[1], options)) for rows in features.values()
        )
        kept = _pruned(mixed_knn_graph(features, options.knn_k, options.text_weight, config), options.pruned_k)
        own = 1 / (1 + np.asarray(kept.sum(axis=1)).ravel())
        self.links = Edges(sparse.diags(own) @ kept)  # T without its diagonal
        self.register_buffer("own_weights", torch.from_numpy(own).float(), persistent=False)

    def nodes(self, rows: Tensor) -> Tensor:
        """These rows of Y."""
        items = torch.cat([*(project() for project in self.project), self.items], dim=1)
        start, to_rows, parts = losses.unit(torch.cat([self.users, items])), self.graph.chosen_rows(rows), []
        # At the whole width, the sparse products would outgrow the processor's cache.
        for part in map(Tensor.contiguous, start.split(self.options.embedding_size, dim=1)):
            inner = graphs.propagate(self.graph, part, self.options.n_layers - 1, combine="sum")
            parts.append(part.index_select(0, rows) + to_rows(inner))
        return torch.cat(parts, dim=1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.nodes(torch.arange(self.n_users + self.n_items, device=self.users.device)))

    def contrast(self, vectors: Tensor, items: Distinct) -> Tensor:
        """Each distinct item is computed once. Its repeats have x = e, and its own place has 1."""
        units, shares = losses.unit(vectors), items.counts / len(items.position)
        counts = units.new_zeros(self.n_items).index_add_(0, items.ids, items.counts.float())
        # An item outside the batch gets the first row, and has a count of 0.
        places = items.ids.new_zeros(self.n_items).scatter_(0, items.ids[items.position], items.position)
        table = units.index_select(0, places)
        linked = self.links.times(self.links.rows.weights * self.links.dots(table, table).exp(), counts[:, None])[:, 0]
        linked = linked + self.own_weights * ((counts - 1) * math.e + 1)
        # A row of zeros has x = 1, so counting it 1 - e times corrects the own place.
        others = functional.pad(units, (0, 0, 0, 1))
        repeats = functional.pad(items.counts.float(), (0, 1), value=1 - math.e)
        partition = losses.log_partition(units, others, shares, repeats, bounded=True)
        return partition - losses.dot(shares, linked.index_select(0, items.ids).log())

    def loss(self, batch: Batch) -> Tensor:
        items = distinct(batch.items)
        rows = self.nodes(torch.cat([batch.users, items.ids + self.n_users]))
        users, vectors = rows.split([len(batch.users), len(items.ids)])
        ranking = losses.bpr(users, *vectors.index_select(0, items.position).chunk(2))
        return ranking + self.options.contrastive_weight * self.contrast(vectors, items)


def _mlp(inputs: int, options: TMLPOptions) -> nn.Module:
    width, norm = options.embedding_size, nn.LayerNorm(options.mlp_size, eps=1e-6)  # one norm serves all layers
    network = layers.mlp(inputs, options.hidden_size, width)
    for depth, sizes in enumerate(pairwise([width, *[options.mlp_size] * (options.mlp_layer_count - 1), width])):
        layer = layers.affine(*sizes, "uniform")
        nn.init.zeros_(layer.bias)
        network.extend([nn.Tanh(), norm, layer] if depth else [layer])
    return network


def _pruned(graph: sparse.csr_matrix, k: int) -> sparse.csr_matrix:
    """Each item's `k` best other neighbours, by the authors' form of the mutual information of the two rows."""
    links, others = (graph > 0).astype(np.int32), sparse.coo_matrix(graph - sparse.diags(graph.diagonal()))
    n_items, degrees = graph.shape[0] - 1, links.getnnz(axis=1)
    both = links[others.row].multiply(links[others.col]).getnnz(axis=1)
    first, second, chance = degrees[others.row] - both, degrees[others.col] - both, 1 / n_items
    shares = np.stack([both, first, second, n_items - first - second - both], axis=1) / n_items
    expected = np.outer([chance, 1 - chance], [chance, 1 - chance]).ravel()
    scores = (shares * np.log(shares / (expected + 1e-10) + 1e-10)).sum(1)
    rows, _, columns, _ = neighbours.ranked(sparse.coo_matrix((scores, (others.row, others.col)), graph.shape), k)
    return graph.multiply(sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), graph.shape))
