"""TTHM: "Multimodal representation learning for tourism recommendation with two-tower architecture",
Cui, Liang and Zhang, PLOS ONE 2024.

    z_i = [ID | fields | Bi-LSTM(text) | EANet(image) | mean of EANet(frames)];  z_u = [ID | profile]
    p = unit(narrowing dense layers of z);  s(u, i) = <p_u, p_i>
    loss = cross-entropy of sigmoid((s - the user's mean s) / T + b) on each positive and its mined negatives
"""

import math
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import losses
from recbole_mm.blocks.item_table import ItemTable
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.model_options import Count, Dropout, Positive, Share, Size, Weight, require
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.trained import Trained, encode
from recbole_mm.models.tthm import mining
from recbole_mm.models.tthm.branches import START_SCALE, Branches, BranchOptions, FieldEmbedding
from recbole_mm.options import Options


class TTHMOptions(BranchOptions):
    embedding_size: Size

    # Towers
    id_size: Size
    stack_sizes: list[Size]  # ReLU layers before the last, linear one; [] only joins the branches
    shortcut: bool  # adds a linear map of the stack's input to its output
    dropout: Dropout  # on a tower's input
    id_dropout: Share  # of the items, whose ID and popularity are hidden in a step
    temperature: Positive

    # Negatives
    negatives: Literal["mined", "in_batch"]  # in_batch is a softmax over the batch's items, as in the authors' script
    pool_size: Size  # items drawn and scored in each step
    hard_negatives: Count  # S: the highest of those that the user has not
    skip_hardest: Count  # the very highest are often items that the user would like
    uniform_negatives: Count  # the weight that all others share

    # Training the branches
    encoder_learning_rate: Weight
    encoder_pace: Weight  # the sliced mode lowers that rate to at most this over the number of slices
    encoder_mode: Literal["sliced", "exact"]  # exact encodes the whole catalogue at every step
    encoder_batch_size: Size | None  # items whose activations are held at once; ~ to suit the encoder

    def check(self) -> None:
        super().check()
        if self.negatives == "mined" and self.hard_negatives:
            needed = self.hard_negatives + self.skip_hardest
            message = f"pool_size must be at least hard_negatives + skip_hardest, {needed}, not {self.pool_size}."
            require(self.pool_size >= needed, message)
        elif self.negatives == "mined":
            require(self.uniform_negatives, "hard_negatives and uniform_negatives cannot both be 0.")


class TTHM(MultiModalRecommender):
    """Two towers over raw text, images, video, fields and profiles, with hard negative mining."""

    options: TTHMOptions
    reads_fields = True
    reads_negatives = False
    warm_items: Tensor
    is_warm: Tensor
    is_trained: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        sliced = options.encoder_mode == "sliced"
        self.pairs = dataset.pairs()
        degrees = self.pairs.getnnz(axis=0).astype(float)
        self.register_buffer("warm_items", torch.from_numpy(np.flatnonzero(degrees)), persistent=False)
        self.register_buffer("is_warm", torch.from_numpy(degrees > 0).float()[:, None], persistent=False)
        self.register_buffer("is_trained", torch.from_numpy(self.pairs.getnnz(axis=1) > 0)[:, None], persistent=False)
        self.user_ids, self.item_ids = (
            nn.Parameter(START_SCALE * torch.randn(rows, options.id_size)) for rows in (self.n_users, self.n_items)
        )
        self.profiles = FieldEmbedding(dataset.user_fields, self.n_users, options.branch_size, config)
        self.fields = FieldEmbedding(dataset.item_fields, self.n_items, options.branch_size, config)
        counts = {"popularity": np.where(degrees, degrees, np.nan)}
        self.popularity = FieldEmbedding(counts, self.n_items, options.branch_size, config)
        self.content: ItemTable | None = None
        content_width = len(dataset.content) * options.branch_size
        if content_width:
            branches = Branches(dataset.content, options, config)
            self.content = ItemTable(
                branches,
                (self.n_items, content_width),
                slices=math.ceil(len(dataset) / config["train_batch_size"]) if sliced else 1,
                chunk_size=options.encoder_batch_size or branches.chunk_size,
            )
        self.user_stack, self.item_stack = _Stack(options, 0), _Stack(options, content_width)
        odds = 1 / max(options.hard_negatives + options.uniform_negatives, 1)
        self.bias = nn.Parameter(torch.tensor(math.log(odds) - 1))

    def user_tower(self, users: Tensor) -> Tensor:
        ids = self.user_ids.index_select(0, users) * self.is_trained.index_select(0, users)
        return self.user_stack(torch.cat([ids, self.profiles().index_select(0, users)], dim=1))

    def item_tower(self, items: Tensor) -> Tensor:
        # Hiding the ID and popularity of some items trains the tower for cold-start items.
        known = self.is_warm.index_select(0, items)
        if self.training:
            known = known * (torch.rand_like(known) >= self.options.id_dropout)
        ids, fields, popularity = (
            table.index_select(0, items) for table in (self.item_ids, self.fields(), self.popularity())
        )
        content = [self.content().index_select(0, items)] if self.content else []
        return self.item_stack(torch.cat([known * ids, fields + known * popularity, *content], dim=1))

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.everyone()
        return self.user_tower(users), self.item_tower(items)

    def as_scorer(self) -> Scorer:
        return Scorer(*self.final_vectors(), profiled=self.profiles.has_values)

    def loss(self, batch: Batch) -> Tensor:
        in_batch = self.options.negatives == "in_batch"
        drawn = torch.randperm(len(self.warm_items), device=self.warm_items.device)[: self.options.pool_size]
        pool = batch.positives if in_batch else self.warm_items[drawn]
        items, position = torch.cat([batch.positives, pool]).unique(return_inverse=True)
        positives, candidates = self.item_tower(items).index_select(0, position).split([len(batch.users), len(pool)])
        # Otherwise the towers would lower all scores at once by pointing apart, and collapse in doing so.
        positives, candidates = positives - candidates.mean(0), candidates - candidates.mean(0)
        # Negatives depend on the user alone, so they are found once for each.
        users, row = batch.users.unique(return_inverse=True)
        queries, interacted = (
            self.user_tower(users) / self.options.temperature,
            mining.interacted(self.pairs, users, pool),
        )
        positive_scores, scores = losses.dot(queries.index_select(0, row), positives), queries @ candidates.T
        if in_batch:
            others = scores.masked_fill(interacted, -1e4).logsumexp(1).index_select(0, row)
            return functional.softplus(others - positive_scores).mean()
        negative_losses = (functional.softplus(scores + self.bias) * self.negatives(scores, interacted)).sum(1)
        return (functional.softplus(-positive_scores - self.bias) + negative_losses.index_select(0, row)).mean()

    def negatives(self, scores: Tensor, interacted: Tensor) -> Tensor:
        """How much each item of the pool counts against each user. All that the user lacks share the uniform weight."""
        unseen = (~interacted).float()
        weights = unseen * (self.options.uniform_negatives / unseen.sum(1, keepdim=True).clamp(min=1))
        hard, counted = mining.hardest(scores, interacted, self.options.hard_negatives, self.options.skip_hardest)
        return weights.scatter_add_(1, hard, counted.float())

    @staticmethod
    def field_values(trained: Trained) -> dict[str, list]:
        return trained.weights["fields._extra_state"]["coding"]

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        config, weights, count = trained.config, trained.weights, len(new.ids)
        options, coding = TTHMOptions.read(config), TTHM.field_values(trained)
        fields = FieldEmbedding(new.fields, count + 1, options.branch_size, config, coding)
        parts = [torch.zeros(count, options.id_size), trained.load(fields, "fields.")()[1:]]
        if new.content:
            branches = Branches(new.content, options, config, weights["content.encoder._extra_state"]["vocabulary"])
            parts.append(encode(trained.load(branches, "content.encoder."), new, branches.chunk_size))
        stack = trained.load(_Stack(options, len(new.content) * options.branch_size), "item_stack.")
        return trained.scorer.with_items(stack(torch.cat(parts, dim=1)))

    def parameter_groups(self) -> list[dict[str, Any]]:
        if not self.content:
            return super().parameter_groups()
        encoder = list(self.content.parameters())
        rate = self.content.stable_rate(self.options.encoder_learning_rate, self.options.encoder_pace)
        return [{"params": self.parameters_except(encoder)}, {"params": encoder, "lr": rate}]


class _Stack(nn.Module):
    """Narrowing ReLU layers and a linear one: unit vectors with no negative entry could hardly be told apart."""

    def __init__(self, options: TTHMOptions, content_width: int) -> None:
        super().__init__()
        widths = [options.id_size + options.branch_size + content_width, *options.stack_sizes]
        self.dropout = nn.Dropout(options.dropout)
        self.hidden = nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))
        self.last = nn.Linear(widths[-1], options.embedding_size, bias=False)
        self.shortcut = nn.Linear(widths[0], options.embedding_size, bias=False) if options.shortcut else None
        for name, weight in self.hidden.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(weight)

    def forward(self, joined: Tensor) -> Tensor:
        joined = self.dropout(joined)
        deep = self.last(self.hidden(joined))
        return functional.normalize(deep + self.shortcut(joined) if self.shortcut else deep)
