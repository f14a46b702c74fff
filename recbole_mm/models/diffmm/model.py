"""DiffMM: "Multi-Modal Diffusion Model for Recommendation", Jiang et al., ACM MM 2024.

G = Sym(J + I);  G_m = the same, after dropout, of each user's k top items by a diffusion model, new in each epoch
Z_m = lrelu(F_m W_m);  E = G [P ; sum_m w_m unit(Z_m)];  K = E + G [E_users ; Q] + 0.2 sum_m w_m G_m [P ; Q]
Y = K + G K + omega unit(K);  s(u, i) = <Y_u, Y_i>;  V_m = (I + G) G_m [P ; unit(Z_m)]
loss = BPR + lambda |[P ; Q]|^2 + gamma InfoNCE between the V_m, or of Y with each, against all nodes of a kind
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses, noise
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import BoundedTemperature, Dropout, FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.diffmm.denoiser import Denoiser
from recbole_mm.models.warm_start import Earlier, IdTables
from recbole_mm.options import Options

_GENERATED_WEIGHT, _SLOPE = 0.2, 0.2


class DiffMMOptions(FeatureMapOptions):
    embedding_size: Size
    content_map: Literal["leaky", "affine"]  # Z_m
    residual_weight: Weight  # omega
    contrast: Literal["pairs", "main"]  # the V_m with each other, or Y with each; one modality always takes main
    contrastive_weight: Weight  # gamma
    temperature: BoundedTemperature
    contrast_sample_size: Size | None  # a random sample of this many nodes stands for all; ~ is all, as published
    reg_weight: Weight  # lambda

    # The generated graphs
    denoiser_size: Size  # the width of its hidden layer
    injection_weight: Weight  # eta: how far the content guides the denoiser
    generated_k: Size  # k
    edge_dropout: Dropout


class DiffMM(MultiModalRecommender):
    """A diffusion model generates a user-item graph for each modality, which a GCN reads and contrasts."""

    options: DiffMMOptions
    id_tables = IdTables(nodes=["ids"], items=["denoisers.*.item_*"])
    active_users: Tensor
    generated: Tensor
    kept_edges: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, options, pairs = self.frozen_features(config, dataset).values(), self.options, dataset.pairs()
        self.ids = self.node_table(options.embedding_size)
        self.graph, self.pairs = graphs.adjacency(pairs, self_loops=True), SparseMatrix(pairs)
        self.leaky = options.content_map == "leaky"
        xavier: layers.Xavier | None = "uniform" if self.leaky else None
        self.project = layers.FeatureMaps(features, options.embedding_size, xavier, bias=not self.leaky)
        self.modality_logits = nn.Parameter(torch.zeros(len(features)))
        self.denoisers: Any = nn.ModuleList(Denoiser(self.n_items, options.denoiser_size) for _ in features)
        self.register_buffer("active_users", torch.from_numpy(np.flatnonzero(pairs.getnnz(axis=1))), persistent=False)
        # Ranking reads the G_m of the weights' own epoch, so these are saved with them. Item 0 stands for no edge.
        shape = len(features), len(self.active_users), min(options.generated_k, self.n_items - 1)
        self.register_buffer("generated", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("kept_edges", torch.ones(shape[0], 2 * shape[1] * shape[2] + len(self.ids)))
        self.build_graphs()
        self.register_load_state_dict_post_hook(type(self).build_graphs)

    def build_graphs(self, *_: object) -> None:
        self.generated_graphs, users = nn.ModuleList(), self.active_users.cpu().numpy().repeat(self.generated.shape[2])
        for items, kept in zip(self.generated.flatten(1).cpu().numpy(), self.kept_edges.cpu().numpy(), strict=True):
            pairs = sparse.csr_matrix((np.sign(items), (users, items)), self.train_pairs.shape)
            graph = graphs.normalised(graphs.bipartite(pairs) + sparse.identity(len(self.ids)), "symmetric")
            graph.sort_indices()
            graph.data *= kept[: graph.nnz]
            self.generated_graphs.append(SparseMatrix(graph).to(self.ids.device))

    def auxiliary_losses(self) -> Iterator[Tensor]:
        """One pass over the users for the denoisers."""
        contents, ids = [rows.detach() for rows in self.contents()], self.split(self.ids.detach())[1]
        shuffled = self.active_users[torch.randperm(len(self.active_users))]
        for users in shuffled.split(self.config["train_batch_size"]):
            for denoiser, rows in zip(self.denoisers, contents, strict=True):
                yield denoiser.loss(self.pairs, users, rows, ids, self.options.injection_weight)

    def start_epoch(self) -> None:
        for denoiser, items in zip(self.denoisers, self.generated, strict=True):
            items.copy_(denoiser.generate(self.pairs, self.active_users, items.shape[1]))
        # Drawn on the CPU, whose generator all processes share.
        self.kept_edges.copy_(noise.dropout(torch.ones(self.kept_edges.shape), self.options.edge_dropout))
        self.build_graphs()

    def warm_start(self, earlier: Earlier) -> None:
        super().warm_start(earlier)
        self.start_epoch()

    def contents(self) -> list[Tensor]:
        """Each Z_m."""
        return [functional.leaky_relu(rows, _SLOPE) if self.leaky else rows for rows in self.project()]

    def encode(self) -> tuple[Tensor, list[Tensor]]:
        """Y, and each unit(Z_m). The w_m add up to 1, so one pass over G serves all modalities."""
        (users, items), weights = self.split(self.ids), self.modality_logits.softmax(0)
        units = self.held(lambda: [losses.unit(rows.float()) for rows in self.contents()])
        first = self.graph @ torch.cat([users, (weights[:, None, None] * torch.stack(list(units))).sum(0)])
        nodes = first + self.graph @ torch.cat([self.split(first)[0], items])
        for weight, graph in zip(_GENERATED_WEIGHT * weights, self.generated_graphs, strict=True):
            nodes = nodes.addcmul(graph(self.ids), weight)
        return (nodes + self.graph @ nodes).add(losses.unit(nodes), alpha=self.options.residual_weight), list(units)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.encode()[0])

    def contrast(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        total = first.new_zeros(())
        for nodes, start, count in (batch.users, 0, self.n_users), (batch.positives, self.n_users, self.n_items):
            ids, _, repeats, _ = distinct(nodes)
            sample = 1 + torch.randperm(count - 1, device=nodes.device)[: self.options.contrast_sample_size]
            keys = losses.unit(second.index_select(0, start + torch.cat([ids, sample])))
            own, others = keys.split([len(ids), len(sample)])
            queries = losses.unit(first.index_select(0, start + ids)) / self.options.temperature
            shares, standing_for = repeats / len(nodes), torch.full_like(others[:, 0], (count - 1) / len(sample))
            total = total + losses.log_partition(queries, others, shares, standing_for, bounded=True)
            total = total - (shares * losses.dot(queries, own)).sum()
        return total

    def loss(self, batch: Batch) -> Tensor:
        (nodes, units), users = self.encode(), self.split(self.ids)[0]
        starts = (graph(torch.cat([users, rows])) for graph, rows in zip(self.generated_graphs, units, strict=True))
        views = [graphs.propagate(self.graph, start, 1, combine="sum") for start in starts]
        with_main = self.options.contrast == "main" or len(views) == 1
        contrasted = [(nodes, view) for view in views] if with_main else list(combinations(views, 2))
        contrast = sum(self.contrast(*pair, batch) for pair in contrasted)
        penalty = self.options.reg_weight * self.ids.numel() * losses.mean_square(self.ids)
        return losses.bpr(*self.batch_rows(nodes, batch)) + penalty + self.options.contrastive_weight * contrast
