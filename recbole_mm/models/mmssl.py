"""MMSSL: "Multi-Modal Self-Supervised Learning for Recommendation", Wei et al., WWW 2023.

Ru, Ri = R and R^T, each row over the root of its sum;  U_m = Ru dropout(Aff_m(F_m));  I_m = Ri U_m
X_1 = Ru Q;  Y_1 = Ri X_1;  X_2 = softmax(Ru Y_1);  Y_2 = softmax(Ri X_2)
X = (P + X_1 + X_2) / 3 + omega sum_m unit(U_m);  Y likewise from Q and the I_m;  s(u, i) = <X_u, Y_i>
f(X, Y) = unit(X_u Y^T * (1 - R_u));  fake = f(U_m, I_m);  real = unit(softmax(R_u) + 100 f(X, Y))
loss = BPR + lambda |rows|^2 + mu sum_m (|U_m|^2 + |I_m|^2) / N - alpha D(fake), with D a Wasserstein critic
"""

import logging
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import layers, losses, noise
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Dropout, FeatureMapOptions, Size, Weight, require
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options

logger = logging.getLogger(__name__)

_SLOW_CRITIC = 2_000_000  # weights, at which a step takes seconds on a CPU
_CRITIC_ADAM = {"lr": 3e-4, "betas": (0.5, 0.9), "weight_decay": 0.0}
_GRADIENT_PENALTY, _SCORE_WEIGHT = 0.3, 100


class MMSSLOptions(FeatureMapOptions):
    embedding_size: Size
    dropout: Dropout  # of the mapped features
    content_weight: Weight  # omega
    vector_reg_weight: Weight  # lambda
    content_reg_weight: Weight  # mu
    adversarial_weight: Weight  # alpha; 0 leaves the critic out
    critic_size: Size | None  # the width of its first layer; ~ is a quarter of the items, as published
    critic_batch_size: Size | None  # the users that it sees in a step; ~ is the size of the batch

    def check(self) -> None:
        for name in ("critic_size", "critic_batch_size"):
            idle = getattr(self, name) and not self.adversarial_weight
            require(not idle, f"{name} would have no effect: adversarial_weight=0 leaves the critic out.")


class MMSSL(MultiModalRecommender):
    """A GCN over IDs and content, whose content scores learn to pass for interactions before a critic."""

    options: MMSSLOptions
    id_tables = IdTables(nodes=["ids"], items=["critic.items"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, width = self.frozen_features(config, dataset), self.options.embedding_size
        self.ids = self.node_table(width)
        self.to_users, self.to_items = _over_root_of_degree(self.train_pairs), _over_root_of_degree(self.train_pairs.T)
        self.project = layers.FeatureMaps(features.values(), width, "uniform")
        critic_size = self.options.critic_size or max((self.n_items - 1) // 4, 1)
        self.critic = Critic(self.n_items, critic_size) if self.options.adversarial_weight else None
        is_slow = self.device.type == "cpu" and self.n_items * critic_size > _SLOW_CRITIC
        if self.critic and is_slow and not self.options.critic_size:
            logger.warning("MMSSL's published critic is slow on a CPU. Try --critic_size=64 --critic_batch_size=128.")

    def parameter_groups(self) -> list[dict[str, Any]]:
        if self.critic is None:
            return super().parameter_groups()
        critic = list(self.critic.parameters())
        return [{"params": self.parameters_except(critic)}, {"params": critic, **_CRITIC_ADAM}]

    def encode(self, chosen: Tensor) -> tuple[Tensor, Tensor, list[tuple[Tensor, Tensor]]]:
        """X of the chosen users, Y, and each modality's U_m and I_m."""
        contents = []
        for rows in self.project():
            of_users = self.to_users @ noise.dropout(rows, self.options.dropout, self.training)
            contents.append((of_users, self.to_items @ of_users))
        users, items = self.split(self.ids)
        first_users = self.to_users @ items
        first_items = self.to_items @ first_users
        second_users = (self.to_users @ first_items).softmax(1)
        users = (users + first_users + second_users).index_select(0, chosen) / 3
        items = (items + first_items + (self.to_items @ second_users).softmax(1)) / 3
        for of_users, of_items in contents:
            users = users.add(losses.unit(of_users.index_select(0, chosen)), alpha=self.options.content_weight)
            items = items.add(losses.unit(of_items), alpha=self.options.content_weight)
        return users, items, contents

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.encode(self.everyone()[0])[:2]

    def loss(self, batch: Batch) -> Tensor:
        options, size = self.options, len(batch.users)
        count = max(options.critic_batch_size or size, 2) if self.critic else 0  # batch norm needs two rows
        judged = 1 + torch.randperm(self.n_users - 1, device=batch.users.device)[:count]
        users, items, contents = self.encode(torch.cat([batch.users, judged]))
        rows = users[:size], *items.index_select(0, batch.items).chunk(2)
        loss = losses.bpr(*rows) + options.vector_reg_weight * losses.squared_norm(*rows)
        loss = loss + options.content_reg_weight * sum(losses.squared_norm(*pair[::-1]) for pair in contents)
        if self.critic is None:
            return loss
        seen = self.to_users.rows.dense(judged)[:, 1:].sign()
        unseen = 1 - seen
        fake = [_profiles(of_users.index_select(0, judged), of_items, unseen) for of_users, of_items in contents]
        with torch.no_grad():
            real = losses.unit(seen.softmax(1).add_(_profiles(users[size:], items, unseen), alpha=_SCORE_WEIGHT))
        game = self.critic.loss(torch.cat(fake), real, options.adversarial_weight)
        return loss + (game - game.detach())  # its value would hide the recommender's in the log


class Critic(nn.Module):
    """D. The reference's activations have slope 1, and its batch norms cancel the biases before them."""

    def __init__(self, n_items: int, width: int) -> None:
        super().__init__()
        self.items = nn.Parameter(torch.randn(n_items, width) * (2 / (n_items - 1)) ** 0.5)  # the first layer
        half = max(width // 2, 1)
        middle, last = nn.Linear(width, half, bias=False), nn.Linear(half, 1)
        for layer in (middle, last):
            nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(last.bias)
        first_norm, second_norm = (nn.BatchNorm1d(size, track_running_stats=False) for size in (width, half))
        self.head = nn.Sequential(first_norm, nn.Dropout(0.31), middle, second_norm, nn.Dropout(0.5), last)

    def forward(self, profiles: Tensor, copies: int = 1) -> Tensor:
        return 100 * self.head((profiles @ self.items[1:]).repeat(copies, 1)).float().sigmoid()

    def loss(self, fake: Tensor, real: Tensor, adversarial_weight: float) -> Tensor:
        """The critic's loss. One pass serves both players: `fake` gets the gradient of -weight x D(fake)."""
        constant, copies = fake.detach(), len(fake) // len(real)
        mixed = constant.lerp(real.repeat(copies, 1), torch.rand_like(constant[:, :1])).requires_grad_()
        [slopes] = torch.autograd.grad(self(mixed).sum(), mixed, create_graph=True)
        distance = self(constant.lerp(fake, -adversarial_weight)).mean() - self(real, copies).mean()
        return distance + _GRADIENT_PENALTY * (slopes.norm(dim=1) - 1).square().mean()


def _over_root_of_degree(pairs: sparse.spmatrix) -> SparseMatrix:
    return SparseMatrix(sparse.diags(np.maximum(pairs.getnnz(axis=1), 1) ** -0.5) @ pairs)


def _profiles(users: Tensor, items: Tensor, unseen: Tensor) -> Tensor:
    """f, without the padding's column."""
    return losses.unit(users @ items[1:].T * unseen)
