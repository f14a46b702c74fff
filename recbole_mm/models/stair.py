"""STAIR: "Manipulating Collaborative and Multimodal Information for E-Commerce Recommendation", Xu et al., AAAI 2025.

Q starts as the whitened features, and P_u as the mean Q of the user's items
Step(X; G, b) = the mean of X, G X ... G^L X, in which column c weighs layer l by b_c^l;  b_c = 0.9 (1 - (c/d)^gamma)
Y = Step([P ; Q]; A, b);  s(u, i) = <Y_u, Y_i>;  loss = BPR
the optimiser's update V of Q, without its weight decay, is replaced by Step(V; S, 1 - b), with S a content graph
"""

import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import graphs, losses, spectra
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import content_neighbours
from recbole_mm.model_options import Count, ModelOptions, Positive, Size
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class STAIROptions(ModelOptions):
    embedding_size: Size  # d
    n_layers: Count  # L
    knn_k: Size  # a modality's number of neighbours is also its share in the start of Q
    text_knn_k: Size  # knn_k serves the other modalities
    step_exponent: Positive  # gamma; the higher, the more columns are smoothed by behaviour and not by content


class STAIR(MultiModalRecommender):
    """ID embeddings that start from content. Behaviour smooths their first columns, and content their last."""

    options: STAIROptions
    id_tables = IdTables(nodes=["ids"])
    ratios: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options, pairs, width = self.options, dataset.pairs(), self.options.embedding_size
        modalities = [
            (rows, options.text_knn_k if name == "text" else options.knn_k)
            for name, rows in self.frozen_features(config, dataset).items()
        ]
        self.graph, self.item_graph = graphs.adjacency(pairs), SparseMatrix(self.content_graph(modalities))
        items = torch.stack([k * _whitened(rows, width) for rows, k in modalities]).sum(0)
        # A column that the features are too narrow to fill would get no gradient if it stayed zero.
        items = (items / sum(k for _, k in modalities)).where(items.any(0), 0.1 / width**0.5 * torch.randn_like(items))
        self.ids = nn.Parameter(torch.cat([SparseMatrix(graphs.normalised(pairs, "row")) @ items, items]))
        ratios = 0.9 * (1 - (torch.arange(width) / width) ** options.step_exponent)
        self.register_buffer("ratios", ratios, persistent=False)

    def content_graph(self, modalities: list[tuple[Tensor, int]]) -> sparse.csr_matrix:
        links = sparse.csr_matrix((self.n_items, self.n_items))
        for rows, k in modalities:
            found = content_neighbours(rows, k + 1, self.config)
            other = found.columns != torch.arange(self.n_items)[:, None]  # among equal items, it need not come first
            links += found._replace(columns=found.columns * (other & (other.cumsum(1) <= k))).graph(weighted=False)
        links = links.maximum(links.T)
        # With a self-loop, an item without content keeps its own update.
        return graphs.normalised(links + sparse.diags((links.getnnz(axis=1) == 0).astype(float)), "symmetric")

    def stepwise(self, graph: SparseMatrix, start: Tensor, ratios: Tensor) -> Tensor:
        """Step, by Horner's rule."""
        result, total = start, torch.ones_like(ratios)
        for _ in range(self.options.n_layers):
            result, total = start.addcmul(graph @ result, ratios), 1 + total * ratios
        return result / total

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.stepwise(self.graph, self.ids, self.ratios))

    def loss(self, batch: Batch) -> Tensor:
        return losses.bpr(*self.batch_rows(self.stepwise(self.graph, self.ids, self.ratios), batch))

    def attach_to(self, optimizer: torch.optim.Optimizer) -> None:
        """The optimiser steps as usual, and V is recovered from the change in Q."""
        decayed: list[Tensor] = []

        def remember(*_: object) -> None:
            group = next(group for group in optimizer.param_groups if self.ids in set(group["params"]))
            decay = group["lr"] * group["weight_decay"] if isinstance(optimizer, torch.optim.AdamW) else 0
            decayed.append(self.ids.detach()[self.n_users :] * (1 - decay))

        def smooth(*_: object) -> None:
            items, before = self.ids.detach()[self.n_users :], decayed.pop()
            items.copy_(before + self.stepwise(self.item_graph, items - before, 1 - self.ratios))

        optimizer.register_step_pre_hook(remember)
        optimizer.register_step_post_hook(smooth)


def _whitened(features: Tensor, width: int) -> Tensor:
    """The leading left singular vectors, scaled so that rows have about unit length. Those beyond the rank are zero."""
    centre, axes = spectra.whitening(features[1:], width, power=0)
    columns = torch.cat([(block - centre) @ axes for block in features.split(4096)])
    lengths = columns.norm(dim=0)
    signs = columns.gather(0, columns.abs().argmax(0, keepdim=True)).sign()  # the solver's own are arbitrary
    scales = torch.where(lengths > 1e-4 * lengths.max(), ((len(features) - 1) / width) ** 0.5 / lengths, 0)
    return nn.functional.pad(columns * signs * scales, (0, width - len(lengths)))
