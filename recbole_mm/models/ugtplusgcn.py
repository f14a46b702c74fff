"""UGTPlusGCN: the model that releases up to 0.5 stored as UGTPlus. It is kept so that their runs can go on.

q = Q + [Z_1 | ...] W;  [X ; H] = LightGCN([P ; q]) on a thinned graph A;  x = X + A S q;  y = H + S q
loss = softmax of cos(x_u, y_i) / T against shared, uniform negatives;  the blend also has co-purchase factors
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, losses, spectra
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Dropout, Size
from recbole_mm.models.base import Batch
from recbole_mm.models.ugtplus import blend
from recbole_mm.models.ugtplus.blended import Blended, BlendedOptions
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class UGTPlusGCNOptions(BlendedOptions):
    n_layers: Size
    edge_dropout: Dropout
    factor_size: Size  # of the co-purchase factors


class UGTPlusGCN(Blended):
    """UGTPlus as it was up to release 0.5, with a LightGCN. Its runs open as this model."""

    options: UGTPlusGCNOptions
    id_tables = IdTables(nodes=["ids"])
    warm_items: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        width, counts = self.options.embedding_size, torch.from_numpy(self.train_pairs.getnnz(axis=0))
        self.ids = nn.Parameter(0.1 / width**0.5 * torch.randn(self.n_users + self.n_items, width))
        self.project = nn.Parameter(0.1 / width**0.5 * torch.randn(sum(self.sizes), width))
        self.graph = graphs.thinned_adjacency(self.train_pairs, self.options.edge_dropout)
        self.item_graph = SparseMatrix(self.related_items())
        self.register_buffer("warm_items", counts.nonzero().squeeze(1), persistent=False)

    def training_free_parts(self) -> list[blend.Part]:
        if not self.options.blend:
            return []
        owned, offered = spectra.interaction_factors(self.train_pairs, self.options.factor_size)
        factors = blend.Part(functional.normalize(SparseMatrix(self.train_pairs) @ owned), offered)
        return [self.popularity_part(), factors, *self.history_parts()]

    def first_weights(self) -> Tensor:
        """For the GNN, popularity and its square, the factors, EASE, and each modality alone and with popularity."""
        weights = torch.tensor([1, 0.06, 0, 0.3, 0.1, *[0.3 / len(self.sizes), 0] * len(self.sizes)]) / 0.15
        return weights if self.options.blend else weights[:1]

    def nodes(self) -> Tensor:
        layers, (users, items) = self.options.n_layers, self.split(self.ids)
        items = self.with_content(items, self.project)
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

    def network_vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(functional.normalize(self.nodes()))
