"""UniSRec: "Towards Universal Sequence Representation Learning for Recommender Systems", Hou et al., KDD 2022.

The fine-tuning model, trained from scratch. x is an item's frozen features, with the modalities side by side.

w_g(x) = (drop(x) - b_g) W_g                               parametric whitening, by expert g
a(x)   = softmax(x U + noise * (softplus(x V) + 0.01))     the gate
e_i    = sum over g of a_g(x_i) w_g(x_i) + Q_i             Q only in the transductive form
s(h, i) = cos(h, e_i), with h = SASRec's state after the e of a history
loss   = cross-entropy of s / T over all items, at every position
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import losses, noise, sequences
from recbole_mm.blocks.histories import Query
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.model_options import BoundedTemperature, Dropout, Size, require_multiple
from recbole_mm.models.base import Batch
from recbole_mm.models.history import HistoryOptions
from recbole_mm.models.sequence import SequenceRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options

_start = partial(nn.init.normal_, std=0.02)


class UniSRecOptions(HistoryOptions):
    embedding_size: Size
    temperature: BoundedTemperature
    transductive: bool  # adds an ID embedding to each item; without it, the model is inductive
    negative_count: Size | None  # items that a step samples for the softmax; ~ takes all, as the paper does

    # Adaptor
    n_experts: Size
    adaptor_dropout: Dropout

    # Network
    n_layers: Size
    n_heads: Size
    inner_size: Size  # of the feed-forward layers
    dropout: Dropout

    def check(self) -> None:
        require_multiple(self, "embedding_size", "n_heads")


class Adaptor(nn.Module):
    """The mixture of whitening experts."""

    def __init__(self, width: int, options: UniSRecOptions) -> None:
        super().__init__()
        self.dropout = options.adaptor_dropout
        self.shifts = nn.Parameter(torch.zeros(options.n_experts, 1, width))
        self.maps = nn.Parameter(_start(torch.empty(options.n_experts, width, options.embedding_size)))
        self.gate = nn.Parameter(torch.zeros(width, 2 * options.n_experts))  # [U | V]

    def forward(self, features: Tensor) -> Tensor:
        logits, spreads = (features @ self.gate).chunk(2, dim=1)
        if self.training:
            logits = logits + torch.randn_like(logits) * (functional.softplus(spreads) + 0.01)
        gates, rate = logits.softmax(1), self.dropout * self.training
        # The shifts and dropout's factor go into the small matrices, so no gradient is taken for the wide input.
        mixed = gates @ -(self.shifts @ self.maps)[:, 0]
        for gate, matrix in zip(gates.T, self.maps / (1 - rate), strict=True):
            kept = noise.dropout_mask(features, rate).mul_(features) if rate else features
            mixed = mixed.addcmul(gate[:, None], kept @ matrix)
        return mixed


def _polar(vectors: Tensor) -> Tensor:
    """[unit(e) | the length of e]. Scores need the first part and the network needs e, so a stored row holds both."""
    return torch.cat([losses.unit(vectors), vectors.norm(dim=1, keepdim=True)], dim=1)


class CosineEncoder(sequences.PositionalEncoder):
    """From the rows of `_polar` to [unit(h) | 0], whose product with such a row is the cosine."""

    def forward(self, inputs: Tensor, query: Query) -> Tensor:
        return functional.pad(losses.unit(super().forward(inputs[..., :-1] * inputs[..., -1:], query)), (0, 1))


class UniSRec(SequenceRecommender):
    """SASRec over frozen features, which a mixture of experts whitens."""

    options: UniSRecOptions
    id_tables = IdTables(items=["ids"])
    features: Tensor
    warm_items: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features = torch.cat(list(self.frozen_features(config, dataset).values()), dim=1)
        is_warm = torch.from_numpy(self.train_pairs.getnnz(axis=0) > 0)
        self.register_buffer("features", features, persistent=False)
        self.register_buffer("warm_items", is_warm.nonzero()[:, 0], persistent=False)
        self.adaptor = Adaptor(features.shape[1], self.options)
        ids = _start(torch.empty(self.n_items, self.options.embedding_size)) * is_warm[:, None]
        self.ids = nn.Parameter(ids) if self.options.transductive else None

    @staticmethod
    def build_network(options: UniSRecOptions) -> nn.Module:
        shape = options.embedding_size, options.n_heads, options.inner_size, options.dropout
        block = partial(sequences.CausalBlock, *shape, attention_dropout=options.dropout, epsilon=1e-12)
        return CosineEncoder([block() for _ in range(options.n_layers)], options.history_length, _start)

    def embed(self, items: Tensor) -> Tensor:
        vectors = self.adaptor(self.features.index_select(0, items)).float()
        return vectors if self.ids is None else vectors + self.ids.index_select(0, items)

    def item_vectors(self) -> Tensor:
        return _polar(self.embed(self.everyone()[1]))

    def loss(self, batch: Batch) -> Tensor:
        states, targets, _ = self.next_items(batch, lambda items: _polar(self.embed(items)))
        items, counts = self.candidates(distinct_targets := targets.unique())
        states, vectors = states[:, :-1] / self.options.temperature, losses.unit(self.embed(items))
        positives = vectors.index_select(0, torch.searchsorted(distinct_targets, targets))
        shares = torch.full_like(states[:, 0], 1 / len(states))
        return (
            losses.log_partition(states, vectors, shares, counts, bounded=True) - losses.dot(states, positives).mean()
        )

    def candidates(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The targets, then the other training items or a sample of them; and how many items each stands for."""
        others = self.warm_items[~torch.isin(self.warm_items, targets)]
        drawn = others[torch.randperm(len(others), device=others.device)[: self.options.negative_count]]
        counts = torch.full_like(drawn, len(others) / max(len(drawn), 1), dtype=torch.float32)
        return torch.cat([targets, drawn]), functional.pad(counts, (len(targets), 0), value=1)

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        features = torch.cat(list(trained.new_features(new).values()), dim=1)
        adaptor = trained.load(Adaptor(features.shape[1], UniSRecOptions.read(trained.config)), "adaptor.")
        return trained.scorer.with_items(_polar(adaptor(features)))
