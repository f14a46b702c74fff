"""DA-MRS: "Improving Multi-modal Recommender Systems by Denoising and Aligning Multi-modal Content and User Feedback",
Xv et al., KDD 2024.

    [X ; E] = LightGCN([P ; Q]);  H_g = S_g Q for each modality and for co-occurrence;  H = their mean
    s(u, i) = <X_u, E_i + H_i>
    loss = BPR weighted by how far the views trust each pair + alpha x user alignment + beta x item alignment
"""

from functools import reduce

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, losses, neighbours
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.blocks.top_k import top_k
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import BoundedTemperature, Count, ModelOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options

_CO_OCCURRENCE_K, _MIN_SHARED = 2, 2
_ALIGNED = 10


class DAMRSOptions(ModelOptions):
    embedding_size: Size
    n_layers: Count
    n_item_layers: Count
    knn_k: Size
    user_alignment_weight: Weight  # alpha
    item_alignment_weight: Weight  # beta
    temperature: BoundedTemperature  # of the item alignment


class DAMRS(MultiModalRecommender):
    """Keeps the content links on which all modalities agree, and down-weights interactions that they do not support."""

    options: DAMRSOptions
    id_tables = IdTables(nodes=["ids"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, pairs = self.frozen_features(config, dataset), dataset.pairs()
        self.ids = self.node_table(self.options.embedding_size)
        self.graph = graphs.adjacency(pairs)
        co_occurring = neighbours.shared_counts(pairs.T, at_least=_MIN_SHARED, k=_CO_OCCURRENCE_K).sign()
        units = [functional.normalize(rows.to(config["device"])) for rows in features.values()]
        views = [
            *(_agreed_graph(unit, units, self.options.knn_k) for unit in units),
            co_occurring + sparse.identity(self.n_items),
        ]
        self.item_graphs = nn.ModuleList(SparseMatrix(graphs.normalised(view, "symmetric")) for view in views)

    def encode(self) -> tuple[Tensor, Tensor, Tensor]:
        """X, E, and the H_g as views x items x width."""
        users, items = self.split(graphs.propagate(self.graph, self.ids, self.options.n_layers))
        ids, depth = self.split(self.ids)[1], self.options.n_item_layers
        return users, items, torch.stack([graphs.power(graph, ids, depth) for graph in self.item_graphs])  # type: ignore[arg-type]

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items, views = self.encode()
        return users, items + views.mean(0)

    def loss(self, batch: Batch) -> Tensor:
        users, items, views = self.encode()
        related, views = views.mean(0), functional.normalize(views, dim=2)
        user, positive, negative = batch.rows(users, items + related)
        with torch.no_grad():
            trust = losses.dot(user, views[:, batch.positives]).sigmoid()
            mean, baseline = trust.mean(0), losses.dot(user, views[:, batch.negatives]).sigmoid().mean()
            for_pair, against_pair = (
                mean * (-2 * trust.var(0)).exp(),
                (trust.amax(0) - baseline).relu() * (mean < baseline),
            )
        margin = losses.dot(user, positive - negative)
        loss = -(for_pair * functional.logsigmoid(margin) + against_pair * functional.logsigmoid(-margin)).mean()
        rows, columns = distinct(batch.users), distinct(batch.items)
        user = users.index_select(0, rows.ids)
        x, y = (user @ losses.unit(table.index_select(0, columns.ids)).T for table in (items, related))
        # The two-way KL divergence between Bernoulli laws with these logits.
        for_users = rows.shares @ ((x.sigmoid() - y.sigmoid()) * (x - y)) @ columns.shares
        for_items = columns.shares @ self.item_alignment(views[:, 1:], columns.ids - 1)
        return loss + self.options.user_alignment_weight * for_users + self.options.item_alignment_weight * for_items

    def item_alignment(self, views: Tensor, items: Tensor) -> Tensor:
        """Each item's loss. It draws it to those that all views find close, and less to those that only one does."""
        k, terms = min(_ALIGNED, (views.shape[1] - 1) // 2), []
        cosines = [view.index_select(0, items) @ view.T for view in views]
        chances = [block.detach().softmax(1) for block in cosines]
        agreed = reduce(torch.add, chances)
        for block, chance in zip(cosines, chances, strict=True):
            close = top_k(agreed + chance, k)
            next_close = top_k(chance.scatter_(1, close, 0), k)
            odds = (block / self.options.temperature).exp_()
            first, second = odds.gather(1, torch.cat([close, next_close], dim=1)).unflatten(1, (2, k)).sum(2).unbind(1)
            total = odds.sum(1)
            rest = torch.maximum(total - first, second)  # at a low temperature the difference rounds to 0
            terms.append(-(first / total + 1e-9).log() - (second / rest + 1e-9).log())
        return torch.stack(terms).mean(0)


def _agreed_graph(unit: Tensor, units: list[Tensor], k: int) -> sparse.csr_matrix:
    """The nearest in one modality, among pairs at least as close as the average pair in every one that both have."""

    def search(kept: Tensor | slice) -> neighbours.Neighbours:
        own = unit[kept]
        judges = [
            (own if other is unit else other[kept], present[kept], other[present].mean(0).square().sum())
            for other, present in zip(units, neighbours.presence(units), strict=True)
        ]

        def scores_of(rows: slice) -> Tensor:
            scores = own[rows] @ own.T
            for other, present, average in judges:
                far = (scores if other is own else other[rows] @ other.T) < average
                scores.masked_fill_(far & present[rows, None] & present, -torch.inf)
            return scores

        return neighbours.best(scores_of, len(own), k)

    return neighbours.among(neighbours.has_content(unit), k, search).graph(weighted=False)
