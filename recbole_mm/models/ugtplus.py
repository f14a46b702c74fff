"""UGTPlus: this package's own recipe. Like UGT, it joins IDs and content before one GNN.

Z_m = whitened features;  q = Q + [Z_1 | ...] W;  S = a frozen item graph of content and co-purchase
[X ; H] = LightGCN([P ; q]) on a thinned graph A;  x = X + A S q;  y = H + S q
loss = softmax of cos(x_u, y_i) / T against shared negatives
s(u, i) = w_0 cos(x_u, y_i) + w_1 log sales_i + w_2 <factors> + sum_m w_m cos(u's mean Z_m, Z_m,i), w from validation
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import blend, graphs, losses, neighbours, spectra
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.encoders.item_graphs import content_neighbours
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options


class UGTPlus(MultiModalRecommender):
    """The one to pick: a GNN over IDs and content, blended with training-free scores by weights from validation."""

    content: Tensor
    weights: Tensor
    sold: Tensor
    sales: Tensor
    owned_factors: Tensor
    factors: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        self.pairs, width = dataset.pairs(), config["embedding_size"]
        features = self.frozen_features(config, dataset).values()
        whitened = [spectra.whitened(rows, config["content_size"], config["whitening"]) for rows in features]
        self.sizes = [rows.shape[1] for rows in whitened]
        self.register_buffer("content", torch.cat(whitened, dim=1))
        self.ids = nn.Parameter(0.1 / width**0.5 * torch.randn(self.n_users + self.n_items, width))
        self.project = nn.Parameter(0.1 / width**0.5 * torch.randn(sum(self.sizes), width))
        self.graph = graphs.thinned_adjacency(self.pairs, config["edge_dropout"])
        self.history_mean = SparseMatrix(graphs.normalised(self.pairs, "row"))
        self.item_graph = SparseMatrix(self.related_items())
        sales = torch.from_numpy(self.pairs.getnnz(axis=0))
        self.register_buffer("sold", sales.nonzero().squeeze(1), persistent=False)
        self.register_buffer("sales", sales.float()[:, None], persistent=False)
        factors = spectra.interaction_factors(self.pairs, config["factor_size"])
        for name, rows in zip(("owned_factors", "factors"), factors, strict=True):
            self.register_buffer(name, rows, persistent=False)
        self.register_buffer("weights", self.first_weights())

    def related_items(self) -> sparse.csr_matrix:
        config, k = self.config, self.config["knn_k"]
        alike = content_neighbours(self.content, k, config).graph(weighted=False)
        # A pair bought together once counts for little, and so does one that a best seller would have anyway.
        together = neighbours.shared_counts(self.pairs.T, k=20 * k)
        together.data -= 0.5
        damping = sparse.diags((self.pairs.getnnz(axis=0) + 5.0) ** -0.5)
        rows, _, columns, strengths = neighbours.ranked(together @ damping, k)
        together = sparse.csr_matrix((strengths, (rows, columns)), alike.shape)
        graph_of = {"content_graph_weight": alike, "purchase_graph_weight": together}
        return sum(config[name] * graphs.normalised(graph, "row") for name, graph in graph_of.items())

    def nodes(self) -> Tensor:
        layers, scale = self.config["n_layers"], len(self.sizes) ** -0.5
        users, items = self.split(self.ids)
        items = items.addmm(self.content, self.project, alpha=scale * self.config["content_scale"])
        start = torch.cat([users, items])
        related = functional.pad((layers + 1) * (self.item_graph @ items), (0, 0, self.n_users, 0))
        inner = graphs.propagate(self.graph, start, max(layers - 1, 0), combine="sum") + related
        return (self.graph @ inner).add_(start).add_(related)

    def loss(self, batch: Batch) -> Tensor:
        negatives = self.sold[torch.randint(len(self.sold), (self.config["negative_count"],), device=self.sold.device)]
        index = torch.cat([batch.users, batch.positives + self.n_users, negatives + self.n_users])
        users, liked, others = losses.unit(self.nodes().index_select(0, index)).split(
            [len(batch.users)] * 2 + [len(negatives)]
        )
        users, shares = (
            users / max(self.config["temperature"], losses.MIN_TEMPERATURE),
            torch.full_like(users[:, 0], 1 / len(users)),
        )
        return losses.log_partition(users, others, shares, bounded=True) - losses.dot(users, liked).mean()

    def parts(self) -> list[blend.Part]:
        users, items = self.split(functional.normalize(self.nodes()))
        parts = [(users, items), (torch.ones_like(users[:, :1]), self.sales.log1p())]
        for owned, offered in [
            (self.owned_factors, self.factors),
            *((rows, rows) for rows in self.content.split(self.sizes, 1)),
        ]:
            parts.append((functional.normalize(self.history_mean @ owned), offered))
        return parts if self.config["blend"] else parts[:1]

    def first_weights(self) -> Tensor:
        weights = np.array([1, 0.06, 0.3, *[0.3 / len(self.sizes)] * len(self.sizes)]) / 0.15
        return torch.tensor(weights if self.config["blend"] else weights[:1], dtype=torch.float32)

    @torch.no_grad()
    def before_validation(self, held_out: sparse.csr_matrix) -> None:
        if self.config["blend"]:
            self._kept = None
            self.weights = blend.fitted(self.parts(), self.first_weights().to(self.weights), self.pairs, held_out)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return blend.joined(self.parts(), self.weights)

    def parameter_groups(self) -> list[dict]:
        # Every item moves the map, and few move an ID.
        return [{"params": [self.ids]}, {"params": [self.project], "lr": self.config["learning_rate"] / 10}]
