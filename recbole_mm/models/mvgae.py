"""MVGAE: "Multi-Modal Variational Graph Auto-Encoder for Recommendation Systems", Yi and Chen, IEEE TMM 2021.

each modality, and a table of IDs, gives every node a Gaussian through a graph encoder
the joint Gaussian is their product;  s(u, i) = <sig(mu_u), sig(mu_i)> with the joint mean
loss = the sum over the joint and each branch of: BPR on samples against the hardest candidate + beta KL
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Dropout, FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options

_MAX_LOG_VARIANCE, _NOISE = 10, 0.1


class MVGAEOptions(FeatureMapOptions):
    embedding_size: Size
    latent_size: Size  # of each branch's input
    dropout: Dropout
    kl_weight: Weight  # beta
    candidate_count: Size  # negatives a pair, of which the hardest is used
    trainable_tables: bool  # false leaves the user and ID tables at their random start, as the references do


class MVGAE(MultiModalRecommender):
    """A variational graph encoder for each modality, joined as a product of Gaussians."""

    options: MVGAEOptions

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.graph = graphs.adjacency(dataset.pairs(), "row", self_loops=True)
        ids = layers.table(self.n_items, self.options.embedding_size, xavier="normal").detach()
        inputs = [(rows, False) for rows in self.frozen_features(config, dataset).values()]
        self.branches = nn.ModuleList(
            _Branch(self.options, self.n_users, rows, own) for rows, own in [*inputs, (ids, True)]
        )

    def posteriors(self) -> list[tuple[Tensor, Tensor]]:
        """Means and log-variances: the joint ones, then each branch's."""
        branches = [branch(self.graph) for branch in self.branches]
        means, log_variances = map(torch.stack, zip(*branches, strict=True))
        return [(((-log_variances).softmax(0) * means).sum(0), -(-log_variances).logsumexp(0)), *branches]

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.posteriors()[0][0].sigmoid())

    def loss(self, batch: Batch) -> Tensor:
        terms = []
        own = torch.arange(len(batch.users), device=batch.users.device)
        # A pair's own negative, and those of the next few pairs.
        candidates = (own[:, None] + own[: self.options.candidate_count]) % len(own)
        for mean, log_variance in self.posteriors():
            log_variance = log_variance.clamp(max=_MAX_LOG_VARIANCE)
            centre, spread = (torch.cat(self.batch_rows(nodes, batch)) for nodes in (mean, log_variance))
            users, positives, negatives = (
                (centre + _NOISE * (spread / 2).exp() * torch.randn_like(centre)).sigmoid().chunk(3)
            )
            with torch.no_grad():
                hardest = candidates[own, losses.dot(users[:, None], negatives[candidates]).argmax(1)]
            ranking = losses.bpr(users, positives, negatives.index_select(0, hardest), base=2, reduction="sum")
            divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
            terms.append(ranking + self.options.kl_weight * divergence)
        return torch.stack(terms).sum()


class _Branch(nn.Module):
    def __init__(self, options: MVGAEOptions, n_users: int, features: Tensor, is_table: bool) -> None:
        super().__init__()
        width, latent = options.embedding_size, options.latent_size
        self.users = layers.table(n_users, latent, xavier="normal", trainable=options.trainable_tables)
        self.items = layers.FeatureMap(features, layers.affine(features.shape[1], latent, "normal"), trainable=is_table)
        self.items.features.requires_grad_(is_table and options.trainable_tables)
        self.first = _convolution(latent, width, options.dropout)
        self.heads = nn.ModuleList(_convolution(width, width, options.dropout) for _ in range(2))
        self.skips = nn.ModuleList(
            nn.Sequential(layers.affine(width, width, "normal"), nn.LeakyReLU()) for _ in range(2)
        )

    def forward(self, graph: SparseMatrix) -> tuple[Tensor, Tensor]:
        nodes = functional.leaky_relu(self.first(graph @ functional.normalize(torch.cat([self.users, self.items()]))))
        aggregated = graph @ nodes
        mean, log_variance = (head(aggregated) + skip(nodes) for head, skip in zip(self.heads, self.skips, strict=True))
        return mean, log_variance


class _Unit(nn.Module):
    def forward(self, rows: Tensor) -> Tensor:
        return functional.normalize(rows)


def _convolution(inputs: int, width: int, dropout: float) -> nn.Module:
    """What follows the mean over neighbours."""
    first, last = layers.affine(inputs, width, "normal"), layers.affine(width, width, "normal")
    return nn.Sequential(first, _Unit(), nn.Dropout(dropout), nn.LeakyReLU(), last)
