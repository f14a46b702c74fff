"""MIG-GT: "Modality-Independent Graph Neural Networks with Global Transformers for Multimodal Recommendation",
Hu et al., AAAI 2025. There are no item IDs, and each source has its own number of hops over G, which has self-loops:

    Hop(X, K): H = X, then K times H <- 0.9 G H + 0.1 X;  C = Hop([P ; 0], K_e) + sum_m Hop([0 ; MLP_m(F_m)], K_m)
    a node's list x holds its row of C and those of c random items;  o = 0.9 x + 0.1 attention(x);  Y = o_0
    s(u, i) = <Y_u, Y_i>;  loss = BPR + lambda |Y|^2 / 2 + the cross-entropy of picking o_0 in item i's list by Y_u
"""

from dataclasses import replace
from itertools import pairwise

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses, noise
from recbole_mm.blocks.edges import Edges, Weighted
from recbole_mm.blocks.neighbours import Neighbours
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, Dropout, ModelOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import Earlier, IdTables
from recbole_mm.options import Options

_RESTART, _ATTENDED = 0.1, 0.1  # the shares of X in a hop, and of the attention in o
_KEY_SIZE = 4
_PUBLISHED_BATCH_SIZE = 8000  # the reference sets lambda against a sum over so many examples


class MIGGTOptions(ModelOptions):
    embedding_size: Size
    hidden_size: Size  # of the MLPs
    projection_size: Size  # wider features are first projected to this width at random
    n_layers: Size  # K_e
    n_text_layers: Count  # K_m of text
    n_content_layers: Count  # K_m of the other modalities
    sample_size: Size  # c
    reg_weight: Weight  # lambda
    feature_dropout: Dropout
    hidden_dropout: Dropout
    user_dropout: Dropout  # of P
    content_dropout: Dropout  # of the MLPs' outputs
    edge_dropout: Dropout
    dropout: Dropout  # of C


class MIGGT(MultiModalRecommender):
    """Spreads users and each modality over their own numbers of hops, then attends to a few random items."""

    options: MIGGTOptions
    id_tables = IdTables(users=["users"])
    reads_negatives = False  # it draws its own, from all items

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options, features, width = self.options, self.frozen_features(config, dataset), self.options.embedding_size
        graph = graphs.bipartite(dataset.pairs()) + sparse.identity(self.n_users + self.n_items)
        self.edges = Edges((1 - _RESTART) * graphs.normalised(graph, "symmetric"))
        self.users = nn.Parameter(torch.randn(self.n_users, width) / width**0.5)
        self.networks = nn.ModuleList(_Network(options, rows) for rows in features.values())
        self.depths = [options.n_text_layers if name == "text" else options.n_content_layers for name in features]
        # A bias of the keys would cancel in the softmax.
        self.query, self.key = (layers.affine(width, _KEY_SIZE, "uniform", bias=bias) for bias in (True, False))
        nn.init.zeros_(self.query.bias)

    def hop(self, start: Tensor, depth: int) -> Tensor:
        weights = noise.dropout(self.edges.rows.weights, self.options.edge_dropout, self.training)
        return graphs.propagate(Weighted(self.edges, weights), start, depth, combine="sum", added=_RESTART * start)

    def local_nodes(self) -> Tensor:
        """C."""
        options, users = self.options, noise.dropout(self.users, self.options.user_dropout, self.training)
        total = self.hop(functional.pad(users, (0, 0, 0, self.n_items)), options.n_layers)
        for network, depth in zip(self.networks, self.depths, strict=True):
            total = total + self.hop(functional.pad(network(), (0, 0, self.n_users + 1, 0)), depth)
        return noise.dropout(total, options.dropout, self.training)

    def lists(self) -> Tensor:
        """Each node, then its random items. Evaluation always draws the same, so that rankings repeat."""
        count, device = self.n_users + self.n_items, self.users.device
        source: dict = {"device": device} if self.training else {"generator": torch.Generator().manual_seed(0)}
        items = torch.randint(self.n_users + 1, count, (count, self.options.sample_size), **source)
        return torch.cat([torch.arange(count, device=device)[:, None], items.to(device)], dim=1)

    def attend(self, local: Tensor, lists: Tensor) -> Tensor:
        """Y. Keys are made once a node, and so short a softmax is faster down columns."""
        keys = self.key(local).T.index_select(1, lists.T.flatten()).view(_KEY_SIZE, -1, len(lists))
        attention = (keys * (self.query(local).T.contiguous() / _KEY_SIZE**0.5)[:, None]).sum(0).float().softmax(0)
        return local.lerp(Neighbours(lists, attention.T.contiguous()) @ local, _ATTENDED)

    def list_scores(self, users: Tensor, listed: Tensor) -> Tensor:
        """<Y_u, o_r> for each place r of one list a user. Attention mixes the scores, so no o_r is built."""
        attention = (self.query(listed) @ self.key(listed).mT / _KEY_SIZE**0.5).softmax(2)
        scores = losses.dot(listed, users[:, None])
        return scores.lerp(losses.dot(attention, scores[:, None]), _ATTENDED)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.attend(self.local_nodes(), self.lists()))

    def loss(self, batch: Batch) -> Tensor:
        local, lists = self.local_nodes(), self.lists()
        nodes = self.attend(local, lists)
        rows = self.batch_rows(nodes, replace(batch, negatives=torch.randint_like(batch.positives, 1, self.n_items)))
        listed = lists.index_select(0, batch.positives + self.n_users)
        scores = self.list_scores(rows[0], local.index_select(0, listed.flatten()).unflatten(0, listed.shape))
        penalty = losses.squared_norm(nodes) * len(nodes) / _PUBLISHED_BATCH_SIZE
        return losses.bpr(*rows) - scores.log_softmax(1)[:, 0].mean() + self.options.reg_weight * penalty

    def warm_start(self, earlier: Earlier) -> None:
        super().warm_start(earlier)
        for name, statistic in self.networks.named_buffers("networks"):
            if name in earlier.weights:
                statistic.copy_(earlier.weights[name])


class _Network(nn.Module):
    """Maps all items but the padding, which would count in the batch norms."""

    features: Tensor

    def __init__(self, options: MIGGTOptions, features: Tensor) -> None:
        super().__init__()
        if features.shape[1] > options.projection_size:
            fixed = torch.Generator().manual_seed(0)
            features = losses.unit(features @ torch.randn(features.shape[1], options.projection_size, generator=fixed))
        self.register_buffer("features", features[1:], persistent=False)
        self.rates = options.feature_dropout, options.hidden_dropout, options.content_dropout
        # A bias would cancel in the batch norm.
        self.blocks = nn.ModuleList(
            nn.Sequential(layers.affine(inputs, outputs, "uniform", bias=False), nn.BatchNorm1d(outputs), _PReLU())
            for inputs, outputs in pairwise([features.shape[1], options.hidden_size, options.embedding_size])
        )

    def forward(self) -> Tensor:
        rows = noise.dropout(self.features, self.rates[0], self.training)
        for block, rate in zip(self.blocks, self.rates[1:], strict=True):
            rows = noise.dropout(block(rows), rate, self.training)
        return rows.float()


class _PReLU(nn.PReLU):
    def forward(self, rows: Tensor) -> Tensor:
        # On a CPU, the backward pass of torch's own takes a sixth of a step.
        return rows.relu().lerp(rows, self.weight.to(rows.dtype))
