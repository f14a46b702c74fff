"""UGTPlus: this package's own recipe. Like UGT, it joins IDs and content before one GNN.

Z_m = whitened features;  q = Q + [Z_1 | ...] W;  S = a frozen item graph of content and co-purchase
[X ; H] = LightGCN([P ; q]) on a thinned graph A;  x = X + A S q;  y = H + S q
loss = softmax of cos(x_u, y_i) / T against shared negatives
s(u, i) = a blend of cos(x_u, y_i), popularity, co-purchase factors, EASE and content, with weights from validation
"""

from dataclasses import replace

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, losses, neighbours, spectra
from recbole_mm.blocks.scaling import moderated
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import content_neighbours
from recbole_mm.model_options import BoundedTemperature, Dropout, ModelOptions, Positive, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.ugtplus import blend
from recbole_mm.models.warm_start import Earlier, IdTables
from recbole_mm.options import Options


class UGTPlusOptions(ModelOptions):
    embedding_size: Size

    # Content
    content_size: Size  # principal components of each modality
    whitening: Share  # 0 keeps their spreads, and 1 makes them equal
    content_scale: Weight  # of the content in an item's first layer

    # Graphs
    n_layers: Size
    edge_dropout: Dropout
    knn_k: Size
    content_graph_weight: Weight
    purchase_graph_weight: Weight

    # Loss
    temperature: BoundedTemperature
    negative_count: Size  # shared by a batch

    # Blend
    blend: bool  # false ranks by the GNN alone
    factor_size: Size  # of the co-purchase factors
    ease_size: Size  # the rank of EASE
    ease_penalty: Positive


class UGTPlus(MultiModalRecommender):
    """The one to pick: a GNN over IDs and content, blended with training-free scores by weights from validation."""

    options: UGTPlusOptions
    id_tables = IdTables(nodes=["ids"])
    reads_negatives = False
    chosen_on_validation = ("weights",)
    content: Tensor
    weights: Tensor
    warm_items: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        self.pairs, width = dataset.pairs(), options.embedding_size
        given = self.frozen_features(config, dataset).values()
        features = (moderated(rows, neighbours.has_content(rows)).features for rows in given)
        whitened = [spectra.whitened(rows, options.content_size, options.whitening) for rows in features]
        self.sizes = [rows.shape[1] for rows in whitened]
        self.register_buffer("content", torch.cat(whitened, dim=1))
        self.ids = nn.Parameter(0.1 / width**0.5 * torch.randn(self.n_users + self.n_items, width))
        self.project = nn.Parameter(0.1 / width**0.5 * torch.randn(sum(self.sizes), width))
        self.graph = graphs.thinned_adjacency(self.pairs, options.edge_dropout)
        self.item_graph = SparseMatrix(self.related_items())
        self.register_buffer(
            "warm_items", torch.from_numpy(self.pairs.getnnz(axis=0)).nonzero().squeeze(1), persistent=False
        )
        self.fixed_parts = self.training_free_parts(whitened) if options.blend else []
        self.register_buffer("weights", self.first_weights())

    def training_free_parts(self, whitened: list[Tensor]) -> list[blend.Part]:
        options, history = self.options, SparseMatrix(self.pairs)
        popularity = torch.from_numpy(self.pairs.getnnz(axis=0)).float().log1p()[:, None]
        one = torch.ones_like(popularity)
        history_factors, item_factors = spectra.interaction_factors(self.pairs, options.factor_size)
        shrunk, rescaled = spectra.ease_factors(self.pairs, options.ease_size, options.ease_penalty)
        return [
            blend.Part(torch.ones(self.n_users, 1), one, torch.cat([popularity, popularity**2], dim=1)),
            blend.Part(functional.normalize(history @ history_factors), item_factors, one),
            blend.Part(history @ shrunk, rescaled, one),
            *(
                blend.Part(functional.normalize(history @ rows), rows, torch.cat([one, popularity], 1))
                for rows in whitened
            ),
        ]

    def related_items(self) -> sparse.csr_matrix:
        k = self.options.knn_k
        alike = content_neighbours(self.content, k, self.config).graph(weighted=False)
        # A pair bought together once counts for little, and so does one that a best seller would have anyway.
        together = neighbours.shared_counts(self.pairs.T, k=20 * k)
        together.data -= 0.5
        damping = sparse.diags((self.pairs.getnnz(axis=0) + 5.0) ** -0.5)
        rows, _, columns, strengths = neighbours.ranked(together @ damping, k)
        together = sparse.csr_matrix((strengths, (rows, columns)), alike.shape)
        alike, together = (graphs.normalised(graph, "row") for graph in (alike, together))
        return self.options.content_graph_weight * alike + self.options.purchase_graph_weight * together

    def nodes(self) -> Tensor:
        layers, scale = self.options.n_layers, len(self.sizes) ** -0.5
        users, items = self.split(self.ids)
        items = items.addmm(self.content, self.project, alpha=scale * self.options.content_scale)
        start = torch.cat([users, items])
        related = functional.pad((layers + 1) * (self.item_graph @ items), (0, 0, self.n_users, 0))
        inner = graphs.propagate(self.graph, start, layers - 1, combine="sum") + related
        return (self.graph @ inner).add_(start).add_(related)

    def loss(self, batch: Batch) -> Tensor:
        negatives = self.warm_items[
            torch.randint(len(self.warm_items), (self.options.negative_count,), device=self.warm_items.device)
        ]
        index = torch.cat([batch.users, batch.positives + self.n_users, negatives + self.n_users])
        users, positives, shared_negatives = losses.unit(self.nodes().index_select(0, index)).split(
            [len(batch.users)] * 2 + [len(negatives)]
        )
        users, shares = users / self.options.temperature, torch.full_like(users[:, 0], 1 / len(users))
        return losses.log_partition(users, shared_negatives, shares, bounded=True) - losses.dot(users, positives).mean()

    def parts(self) -> list[blend.Part]:
        users, items = self.split(functional.normalize(self.nodes()))
        fixed = (blend.Part(*(rows.to(users.device) for rows in part)) for part in self.fixed_parts)
        return [blend.Part(users, items, torch.ones_like(items[:, :1])), *fixed]

    def first_weights(self) -> Tensor:
        """For the GNN, popularity and its square, the factors, EASE, and each modality alone and with popularity."""
        weights = torch.tensor([1, 0.06, 0, 0.3, 0.1, *[0.3 / len(self.sizes), 0] * len(self.sizes)]) / 0.15
        return weights if self.options.blend else weights[:1]

    @torch.no_grad()
    def before_validation(self, held_out: sparse.csr_matrix) -> None:
        if self.options.blend:
            self._kept = None
            self.weights = blend.fitted(self.parts(), self.first_weights().to(self.weights), self.pairs, held_out)

    def warm_start(self, earlier: Earlier) -> None:
        project = earlier.content_map(self.content, earlier.weights["content"], earlier.weights["project"])
        super().warm_start(replace(earlier, weights={**earlier.weights, "project": project}))

    def vectors(self) -> tuple[Tensor, Tensor]:
        return blend.joined(self.parts(), self.weights)

    def parameter_groups(self) -> list[dict]:
        # Every item moves the map, and few move an ID.
        slow = {"params": [self.project], "lr": self.config["learning_rate"] / 10}
        return [{"params": self.parameters_except([self.project])}, slow]
