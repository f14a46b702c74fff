"""ATTR: a reconstruction of "Individualized tourism recommendation based on self-attention", Liu et al., PLOS ONE 2022,
from its abstract, on the backbone of AttRec (Zhang et al., 2018).

    r = the mean of self-attention over the user's last n items X, with no item attending to itself
    dist(u, i) = w |P_u - Y_i|^2 + (1 - w) |r - X_i|^2;  s = -dist;  rows stay within the unit ball
    loss = hinge(dist(u, i), dist(u, j)) + gamma hinge(|X_i + t_k - X_related|^2, |X_i + t_k - X_j|^2)
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import layers, walks
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.attributes import item_attributes
from recbole_mm.model_options import ModelOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options


class ATTROptions(ModelOptions):
    embedding_size: Size
    history_size: Size  # n
    long_term_share: Share  # w
    relation_weight: Weight  # gamma
    margin: Weight  # of both hinges


class ATTR(MultiModalRecommender):
    """Short-term preference by self-attention and long-term preference by distance, with item relations preserved."""

    options: ATTROptions
    reads_fields = True
    keys: Tensor
    before: Tensor
    latest: Tensor
    positions: Tensor
    related: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        width, length = self.options.embedding_size, self.options.history_size
        users, items = dataset.events.users.numpy(), dataset.events.items.numpy()

        def windows(owners: np.ndarray, ends: np.ndarray) -> Tensor:
            places = ends[:, None] + np.arange(-length, 0)
            return torch.from_numpy(
                items[places.clip(0)] * ((places >= 0) & (users[places.clip(0)] == owners[:, None]))
            )

        keys, order = torch.from_numpy(users * self.n_items + items).sort(stable=True)
        everyone = np.arange(self.n_users)
        angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(width) // 2 * 2 / width)
        constants = {
            "keys": keys,
            "before": windows(users, np.arange(len(users)))[order],
            "latest": windows(everyone, np.searchsorted(users, everyone, "right")),
            "positions": torch.sin(angles + torch.arange(width) % 2 * torch.pi / 2),
        }
        same = users[1:] == users[:-1]
        follows = sparse.csr_matrix((np.ones(same.sum()), (items[:-1][same], items[1:][same])), (self.n_items,) * 2)
        self.relations = [
            [follows],
            *([values, values.T.tocsr()] for values in item_attributes(config, dataset).values()),
        ]
        for name, value in (constants | {"related": self.draw_related()}).items():
            self.register_buffer(name, value, persistent=False)
        self.users, self.long_term, self.short_term, self.shifts = (
            nn.Parameter(0.001 * torch.randn(rows, width))
            for rows in (self.n_users, self.n_items, self.n_items, len(self.relations))
        )
        self.attend = layers.affine(width, width, "uniform", bias=False)

    def draw_related(self) -> Tensor:
        """Relations x items: one related item, or -1."""
        random, drawn = np.random.default_rng(int(torch.randint(2**31, ()))), []
        for path in self.relations:
            drawn.append(np.arange(self.n_items))
            for relation in path:
                drawn[-1] = walks.step(relation, drawn[-1], random)
        return torch.from_numpy(np.stack(drawn))

    def start_epoch(self) -> None:
        self.related = self.draw_related().to(self.related.device)

    def short_term_preference(self, history: Tensor) -> tuple[Tensor, Tensor]:
        """r, and its weight 1 - w, which is 0 for an empty history."""
        values, filled = functional.embedding(history, self.short_term), history > 0
        keys, counts = self.attend(values + self.positions).relu(), filled.sum(1, keepdim=True)
        itself = torch.eye(history.shape[1], dtype=torch.bool, device=history.device) & (counts[..., None] > 1)
        logits = (keys @ keys.mT / keys.shape[2] ** 0.5).masked_fill(~filled[:, None] | itself, -1e9)
        shares = (logits.softmax(2) * filled[..., None]).sum(1) / counts.clamp(min=1)
        return (shares[..., None] * values).sum(1), (1 - self.options.long_term_share) * (counts > 0)

    def user_rows(self, users: Tensor, history: Tensor) -> Tensor:
        recent, weight = self.short_term_preference(history)
        share = torch.full_like(weight, self.options.long_term_share)
        return torch.cat([2 * share * self.users.index_select(0, users), 2 * weight * recent, -share, -weight], dim=1)

    def item_rows(self, items: Tensor) -> Tensor:
        """With `user_rows`, these give -dist up to a constant for each user."""
        rows = [table.index_select(0, items) for table in (self.long_term, self.short_term)]
        return torch.cat([*rows, *(part.square().sum(1, keepdim=True) for part in rows)], dim=1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.everyone()
        return self.user_rows(users, self.latest), self.item_rows(items)

    def loss(self, batch: Batch) -> Tensor:
        history = self.before[torch.searchsorted(self.keys, batch.users * self.n_items + batch.positives)]
        positives, negatives = self.item_rows(batch.items).chunk(2)
        ranking = (self.options.margin - (self.user_rows(batch.users, history) * (positives - negatives)).sum(1)).relu()
        kinds = torch.randint_like(batch.users, len(self.relations))
        related = self.related[kinds, batch.positives]
        start, far, near = self.short_term.index_select(0, torch.cat([batch.items, related.clamp(min=0)])).chunk(3)
        moved = start + self.shifts.index_select(0, kinds)
        gaps = self.options.margin + (moved - near).square().sum(1) - (moved - far).square().sum(1)
        return ranking.mean() + self.options.relation_weight * (gaps.relu() * (related >= 0)).mean()

    @torch.no_grad()
    def after_step(self) -> None:
        for table in (self.users, self.long_term, self.short_term):
            table.renorm_(2, 0, 1)
