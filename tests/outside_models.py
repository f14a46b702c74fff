"""A sound model and broken ones, as a user would test them. test_shipped_contract.py runs this file on its own."""

import secrets
import sys
from dataclasses import replace

import torch
from torch import nn

from recbole_mm import MultiModalRecommender
from recbole_mm.blocks import layers, losses
from recbole_mm.models.warm_start import IdTables
from recbole_mm.testing import ModelContract


def refuse_the_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("the contract must not use the network")


sys.addaudithook(refuse_the_network)


class Sound(MultiModalRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users = layers.table(self.n_users, 16)
        self.project = layers.FeatureMaps(self.frozen_features(config, dataset).values(), 16, bias=False)

    def vectors(self):
        return self.users, sum(self.project())

    def loss(self, batch):
        return losses.bpr(*batch.rows(*self.vectors()))


class Backwards(Sound):
    def loss(self, batch):
        return super().loss(replace(batch, positives=batch.negatives, negatives=batch.positives))


class Detached(Sound):
    def vectors(self):
        return self.users, sum(self.project()).detach()


class ZeroGradient(Sound):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.extra = nn.Parameter(torch.zeros(()))

    def loss(self, batch):
        return super().loss(batch) + self.extra.square()


class InfiniteGradient(ZeroGradient):
    def loss(self, batch):
        return Sound.loss(self, batch) + self.extra.sqrt()

    def after_step(self):
        self.extra.data.zero_()


class NotOptimised(Sound):
    def parameter_groups(self):
        return [{"params": [self.users]}]


class IgnoresContent(Sound):
    def frozen_features(self, config, dataset):
        return {"one-hot": torch.eye(self.n_items)}


class Unseeded(Sound):
    def loss(self, batch):
        return super().loss(batch) + secrets.randbelow(10**6) / 10**6


class UnsavedState(Sound):
    steps = 0

    def loss(self, batch):
        self.steps += 1
        return super().loss(batch) + self.steps


class OtherPredict(Sound):
    def predict(self, interaction):
        return super().predict(interaction).sigmoid()


class RandomScores(Sound):
    def final_vectors(self):
        users, items = super().final_vectors()
        return users, items + torch.randn_like(items)


class DividesByDegree(Sound):
    """Gives NaN for a user without training pairs."""

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.degrees = torch.from_numpy(dataset.pairs().getnnz(axis=1)).float()[:, None]
        self.degrees[0] = 1

    def full_sort_predict(self, interaction):
        degrees = self.degrees.to(self.users.device)[interaction["user_id"]]
        return (super().full_sort_predict(interaction).view(len(degrees), -1) * (degrees / degrees)).flatten()


class ForgetsInUpdates(Sound):
    id_tables = IdTables(users=["users"])

    def warm_start(self, earlier):
        pass


class TestSound(ModelContract):
    model = Sound


class TestExcused(ModelContract):
    model = ZeroGradient
    without_gradient = {"ext*": "it is at its optimum"}  # noqa: RUF012


for broken in (*Sound.__subclasses__(), InfiniteGradient):
    globals()[f"Test{broken.__name__}"] = type(f"Test{broken.__name__}", (ModelContract,), {"model": broken})
