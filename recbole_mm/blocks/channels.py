"""The encoder of SLMRec and MMGCL: a LightGCN channel for the IDs and one for each modality, with one user table."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import layers


class Channels(nn.Module):
    def __init__(self, n_users: int, n_items: int, features: Collection[Tensor], width: int) -> None:
        super().__init__()
        self.count = 1 + len(features)
        self.users, self.items = layers.table(n_users, width), layers.table(n_items, width)
        self.project = layers.FeatureMaps(map(functional.normalize, features), width, "uniform")
        self.read_user, self.read_item = (layers.affine(self.count * width, width, "uniform") for _ in range(2))

    def forward(self) -> list[Tensor]:
        """Users above items, for each channel. Side by side they would outgrow the processor's cache."""
        return [torch.cat([self.users, items]) for items in (self.items, *self.project())]

    def read(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        return self.read_user(users), self.read_item(items)
