"""ItemKNNCBF: the content baseline of "Are We Really Making Much Progress?", Ferrari Dacrema et al., RecSys 2019.

S[a, b] = <f_a, f_b> / (|f_a| |f_b| + h) for each item a's k nearest, with f all modalities side by side
s(u, i) = the sum of S[a, i] over the user's items a
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import neighbours
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.features.item_graphs import modality_weights
from recbole_mm.model_options import ModelOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class ItemKNNCBFOptions(ModelOptions):
    knn_k: Size
    shrink: Weight  # h; it only matters where lengths differ
    unit_modalities: bool  # false joins the features as they are, as MMRec does, so the longest block decides
    text_weight: Share  # with unit_modalities; the other modalities share the rest


class ItemKNNCBF(MultiModalRecommender):
    """Sums an item's content similarities to the user's items. Nothing is trained."""

    options: ItemKNNCBFOptions
    id_tables = IdTables()
    reads_negatives = False
    learns_by_gradient = False
    exports_vectors = False

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        joined = _joined(self.frozen_features(config, dataset), options).to(config["device"])

        def search(kept: Tensor | slice) -> neighbours.Neighbours:
            rows = joined[kept]
            return neighbours.best(_similarities(rows, rows, options.shrink), len(rows), options.knn_k)

        self.similar = neighbours.among(neighbours.has_content(joined), options.knn_k, search).graph(weighted=True)
        self.pairs = dataset.pairs()
        self.unused = nn.Parameter(torch.zeros(()))  # RecBole's trainer needs something to optimise

    def loss(self, batch: Batch) -> Tensor:
        return 0 * self.unused

    def as_scorer(self) -> Scorer:
        users, items = (self.unused.new_empty(count, 0) for count in self.pairs.shape)
        return Scorer(users, items, self.pairs, self.similar)

    def predict(self, interaction: Interaction) -> Tensor:
        users, items = (interaction[field].cpu().numpy() for field in (self.USER_ID, self.ITEM_ID))
        scores = self.pairs[users].multiply(self.similar[:, items].T).sum(axis=1)
        return torch.tensor(np.asarray(scores).ravel(), device=self.unused.device)

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        """A new item is the neighbour of each item to which it is as near as that one's k-th nearest."""
        options, known = ItemKNNCBFOptions.read(trained.config), sparse.csr_matrix(trained.scorer.similarities)
        catalogue = trained.features()
        features = {name: torch.cat([catalogue[name], rows]) for name, rows in trained.new_features(new).items()}
        joined, fresh = _joined(features, options).tensor_split([known.shape[0]])
        similarities = _similarities(joined, fresh, options.shrink)
        inverse = known.power(-1).max(axis=1).toarray()
        furthest = torch.from_numpy(1 / np.where(inverse > 0, inverse, np.inf))
        blocks = (slice(start, start + 1024) for start in range(0, len(joined), 1024))
        columns = [sparse.csr_matrix((near := similarities(rows)).where(near >= furthest[rows], 0)) for rows in blocks]
        return trained.scorer.with_items(torch.empty(len(fresh), 0), sparse.vstack(columns))


def _joined(features: dict[str, Tensor], options: ItemKNNCBFOptions) -> Tensor:
    """A modality that an item lacks is zero, and so adds to none of its similarities."""
    parts = [rows * neighbours.has_content(rows)[:, None] for rows in features.values()]
    if options.unit_modalities:
        weights = modality_weights(features, options.text_weight)
        parts = [math.sqrt(weight) * functional.normalize(rows) for weight, rows in zip(weights, parts, strict=True)]
    return torch.cat(parts, dim=1)


def _similarities(left: Tensor, right: Tensor, shrink: float) -> Callable[[slice], Tensor]:
    left_lengths, right_lengths = (rows.norm(dim=1).clamp(min=1e-6) for rows in (left, right))
    return lambda rows: left[rows] @ right.T / (left_lengths[rows, None] * right_lengths + shrink)
