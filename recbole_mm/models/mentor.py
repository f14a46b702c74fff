"""MENTOR: "Multi-level Self-supervised Learning for Multimodal Recommendation", Xu et al., AAAI 2025.

an encoder: X = unit([P ; MLP(F)]);  H = X + A X + A^2 X, whose item rows are then multiplied by I + S
Y_u = [w_1,u H_1,u | ...];  Y_i = [H_1,i | ...], with an encoder for each modality;  s(u, i) = <Y_u, Y_i>
loss = BPR + lambda (P^2 + w^2) + alpha x the gaps in mean and variance among Y, each H_m and an ID encoder's H
       + gamma InfoNCE(Y', Y''), for users and for items, where Y' and Y'' come from further, noisy encoders
"""

from functools import partial

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses, moments
from recbole_mm.blocks.noise import perturbed
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import mixed_knn_graph
from recbole_mm.model_options import FeatureMapOptions, Positive, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class MENTOROptions(FeatureMapOptions):
    embedding_size: Size
    hidden_size: Size  # of the MLPs
    knn_k: Size
    text_weight: Share  # in the item graph; the other modalities share the rest
    reg_weight: Weight  # lambda
    alignment_weight: Weight  # alpha
    contrastive_weight: Weight  # gamma; 0 leaves out the noisy encoders
    temperature: Positive
    noise_length: Weight  # of the noise in a row of each layer
    contrast_sample_size: Size  # of more users or items than this, a step contrasts a random sample


class MENTOR(MultiModalRecommender):
    """A LightGCN for each modality, aligned with each other and with one on IDs by their means and variances."""

    options: MENTOROptions
    id_tables = IdTables(users=["modality_weights", "*.users"], items=["id_encoder.items.features"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options, features = self.options, self.frozen_features(config, dataset)
        self.graph = graphs.adjacency(dataset.pairs())
        similar = mixed_knn_graph(features, options.knn_k, options.text_weight, config)
        self.item_graph = SparseMatrix(sparse.identity(self.n_items) + similar)
        self.modality_weights = nn.Parameter(layers.table(self.n_users, len(features), xavier="normal").softmax(1))
        encoder = partial(_Encoder, options, self.n_users)
        self.encoders = nn.ModuleList(map(encoder, features.values()))
        ids = layers.table(self.n_items, options.embedding_size, xavier="normal", trainable=False)
        self.id_encoder = encoder(ids, trainable=True)
        noisy_features = [*features.values()] * 2 if options.contrastive_weight else []
        self.noisy_encoders = nn.ModuleList(map(encoder, noisy_features))

    def encode(self, encoder: nn.Module) -> tuple[Tensor, Tensor]:
        users, items = self.split(graphs.propagate(self.graph, encoder(), 2, combine="sum"))
        return users, self.item_graph @ items

    def vectors(self) -> tuple[Tensor, Tensor]:
        return _joined([self.encode(encoder) for encoder in self.encoders], self.modality_weights)

    def alignment(self, encoded: list[tuple[Tensor, Tensor]]) -> Tensor:
        """From sums by rows, so that no joined table is built. Each H is repeated to the width of Y."""
        own = torch.stack([_row_sums(*tables) for tables in encoded], dim=2)
        [of_ids] = self.held(lambda: [_row_sums(*self.encode(self.id_encoder))[..., None]])
        weights = functional.pad(self.modality_weights[1:], (0, 0, 0, self.n_items - 1), value=1)
        alone = (sums.expand_as(own) for sums in (of_ids, *own.split(1, dim=2)))
        return moments.gaps([own * torch.stack([weights, weights**2]), *alone], self.options.embedding_size).sum()

    def first_layers(self, encoder: nn.Module) -> list[Tensor]:
        start = encoder()
        return [start, self.graph @ start]

    def contrast(self, users: Tensor, items: Tensor) -> Tensor:
        """Among these users, and among these items."""
        rows, length = torch.cat([users, self.n_users + self.everyone()[1]]), self.options.noise_length
        to_rows, to_items, encoded = self.graph.chosen_rows(rows), self.item_graph.chosen_rows(items), []
        for encoder in self.noisy_encoders:
            start, first = self.held(partial(self.first_layers, encoder))
            first = perturbed(first, length)
            nodes = (start + first).index_select(0, rows) + perturbed(to_rows(first), length)
            of_users, of_items = nodes.split([len(users), self.n_items])
            encoded.append((of_users, to_items(of_items)))
        weights, count = self.modality_weights.index_select(0, users), len(self.encoders)
        sides = zip(_joined(encoded[:count], weights), _joined(encoded[count:], weights), strict=True)
        return torch.stack([losses.info_nce(*views, self.options.temperature) for views in sides]).sum()

    def loss(self, batch: Batch) -> Tensor:
        options, encoded = self.options, [self.encode(encoder) for encoder in self.encoders]
        rows = [(users.index_select(0, batch.users), items.index_select(0, batch.items)) for users, items in encoded]
        users, items = _joined(rows, self.modality_weights.index_select(0, batch.users))
        preferences = (encoder.get_parameter("users").index_select(0, batch.users) for encoder in self.encoders)
        loss = losses.bpr(users, *items.chunk(2), base=2) + options.alignment_weight * self.alignment(encoded)
        if options.contrastive_weight:
            orders = (1 + torch.randperm(count - 1, device=users.device) for count in (self.n_users, self.n_items))
            samples = (order[: options.contrast_sample_size] for order in orders)
            loss = loss + options.contrastive_weight * self.contrast(*samples)
        return loss + options.reg_weight * losses.mean_square(*preferences, self.modality_weights)


class _Encoder(nn.Module):
    def __init__(self, options: MENTOROptions, n_users: int, features: Tensor, *, trainable: bool = False) -> None:
        super().__init__()
        self.users = layers.table(n_users, options.embedding_size, xavier="normal")
        network = layers.mlp(features.shape[1], options.hidden_size, options.embedding_size)
        self.items = layers.FeatureMap(features, network, trainable=trainable)

    def forward(self) -> Tensor:
        return losses.unit(torch.cat([self.users, self.items()]))


def _joined(encoded: list[tuple[Tensor, Tensor]], weights: Tensor) -> tuple[Tensor, Tensor]:
    users, items = (torch.stack(side, dim=1) for side in zip(*encoded, strict=True))
    return (users * weights[..., None]).flatten(1), items.flatten(1)


def _row_sums(users: Tensor, items: Tensor) -> Tensor:
    return torch.cat([moments.row_sums(users), moments.row_sums(items)], dim=1)
