"""LGMRec: "Local and Global Graph Learning for Multimodal Recommendation", Guo et al., AAAI 2024.

C = LightGCN([P ; Q]);  H_m = A^2 [the users' means of F_m W_m ; F_m W_m]
I_m, U_m = Gumbel-softmax memberships of items and users in h hyperedges, from F_m V_m and R F_m V_m
G_m = [U_m ; I_m] I_m^T (I_m I_m^T)^(n-1) C_items;  Y = C + sum_m unit(H_m) + alpha unit(sum_m G_m)
loss = BPR + gamma x the contrast of a node's G between modalities, against all nodes of its kind + lambda |Y|
"""

from itertools import combinations

import torch
from torch import Tensor

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import BoundedTemperature, Count, Dropout, FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class LGMRecOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    n_content_layers: Count  # the power of A in H_m
    hyper_layer_count: Size  # n
    hyperedge_count: Size  # h
    dropout: Dropout  # of the memberships; the authors give the share that is kept
    global_weight: Weight  # alpha
    temperature: BoundedTemperature  # of the memberships and of the contrast
    contrastive_weight: Weight  # gamma; it is on a sum, and so tied to the batch size
    contrast_sample_size: Size  # of more nodes than this, a random sample stands for all in the contrast
    reg_weight: Weight  # lambda
    noisy_ranking: bool  # true keeps the Gumbel noise in evaluation, as the reference does


class LGMRec(MultiModalRecommender):
    """Adds to LightGCN the content of near nodes, and that of far ones through a few learned hyperedges."""

    options: LGMRecOptions
    id_tables = IdTables(nodes=["ids"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, pairs, width = self.frozen_features(config, dataset), dataset.pairs(), self.options.embedding_size
        self.ids = self.node_table(width)
        self.graph = graphs.adjacency(pairs)
        self.history_sum, self.history_mean = SparseMatrix(pairs), SparseMatrix(graphs.normalised(pairs, "row"))
        self.sizes = [width, self.options.hyperedge_count]
        # The contrast has a direction: other modalities are matched against text.
        self.modality_names = sorted(features, key=lambda name: name == "text")
        text_last = [features[name] for name in self.modality_names]
        self.project = layers.FeatureMaps(text_last, sum(self.sizes), "uniform", bias=False)

    def contents(self) -> list[Tensor]:
        """The sum of the unit(H_m), then each modality's logits of membership, as h x nodes."""
        local, logits = [], []
        for content, of_items in (projected.split(self.sizes, dim=1) for projected in self.project()):
            start = torch.cat([self.history_mean @ content, content])
            local.append(losses.unit(graphs.power(self.graph, start, self.options.n_content_layers)))
            logits.append(torch.cat([self.history_sum @ of_items, of_items]).T.contiguous())
        return [torch.stack(local).sum(0), *logits]

    def memberships(self, logits: Tensor) -> Tensor:
        """Nodes x h. So short a softmax is several times faster down columns, and so is `rand` than other draws."""
        if self.training or self.options.noisy_ranking:
            logits = logits - torch.rand_like(logits).clamp_(min=1e-20).log_().neg_().log_()
        members, dropout = (logits / self.options.temperature).softmax(0), self.options.dropout
        if self.training:
            members = members * torch.rand_like(members).ge_(dropout).div_(1 - dropout)
        return members.T

    def encode(self, batch: Batch | None = None) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Y, of all nodes or of the batch's rows; and each G_m as its two factors, nodes x h and h x d."""

        def chosen(nodes: Tensor) -> Tensor:
            return nodes if batch is None else torch.cat(self.batch_rows(nodes, batch))

        behaviour = graphs.propagate(self.graph, self.ids, self.options.n_layers)
        local, *logits = self.held(self.contents)
        rows, factors = chosen(behaviour) + chosen(local), []
        for members in map(self.memberships, logits):
            items = members[self.n_users + 1 :]
            overlap = torch.linalg.matrix_power(items.T @ items, self.options.hyper_layer_count - 1)
            factors.append((members, overlap @ (items.T @ behaviour[self.n_users + 1 :])))
        distant = torch.stack([chosen(members) @ hyperedges for members, hyperedges in factors]).sum(0)
        return rows + self.options.global_weight * losses.unit(distant), factors

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.encode()[0])

    def contrast(self, first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        """Summed over the batch. G has rank h, so the cosines with other nodes are taken at that width."""
        members, hyperedges = second
        hyperedges = hyperedges / hyperedges.detach().norm().clamp(min=1e-12)  # cosines ignore scale
        temperature, size = self.options.temperature, self.options.contrast_sample_size
        total = members.new_zeros(())
        for nodes, start, count in (batch.users, 0, self.n_users), (batch.positives, self.n_users, self.n_items):
            ids, _, repeats, _ = distinct(nodes)
            sample = 1 + torch.randperm(count - 1, device=nodes.device)[:size]
            keys = _unit_factors(members.index_select(0, start + torch.cat([ids, sample])), hyperedges)
            own, others = keys.split([len(ids), len(sample)])
            queries = losses.unit(first[0].index_select(0, start + ids) @ first[1]) @ hyperedges.T / temperature
            standing_for = torch.full_like(others[:, 0], (count - 1) / len(sample))
            total = total + losses.log_partition(queries, others, repeats, standing_for, bounded=True)
            total = total - (repeats * losses.dot(queries, own)).sum()
        return total

    def loss(self, batch: Batch) -> Tensor:
        nodes, factors = self.encode(batch)
        rows = nodes.chunk(3)
        contrast = sum(self.contrast(*pair, batch) for pair in combinations(factors, 2))
        penalty = losses.frobenius_norm(*rows)
        return losses.bpr(*rows) + self.options.contrastive_weight * contrast + self.options.reg_weight * penalty


def _unit_factors(members: Tensor, hyperedges: Tensor) -> Tensor:
    """`members`, scaled so that the rows of members @ hyperedges have unit length."""
    # Otherwise a row whose main membership was dropped underflows when squared.
    members = members / members.detach().amax(1, keepdim=True).clamp(min=1e-12)
    return members * losses.dot(members @ (hyperedges @ hyperedges.T), members).clamp(min=1e-12).rsqrt()[:, None]
