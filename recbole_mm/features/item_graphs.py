"""Graphs that join items with similar content, cached by that content."""

import hashlib
from collections.abc import Collection, Mapping

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dataset_converters.files import cache_folder
from recbole_mm.blocks import graphs, neighbours
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.features import approximate
from recbole_mm.features.cache import Cache
from recbole_mm.options import Options


def content_neighbours(features: Tensor, k: int, config: Options) -> neighbours.Neighbours:
    """Each item's `k` nearest. One that lacks the modality is nobody's neighbour, and has only a self-loop."""
    # Runs that share a dataset get the very same tensor of features, which keeps its graphs.
    known = vars(features).setdefault("neighbours", {})
    if k not in known:
        present = neighbours.has_content(features)
        known[k] = neighbours.among(present, k, lambda rows: _cached_neighbours(features[rows], k, config))
    return known[k]


def _cached_neighbours(features: Tensor, k: int, config: Options) -> neighbours.Neighbours:
    key = hashlib.sha256(features.contiguous().numpy().data).digest()
    cache = Cache(cache_folder(config["cache_dir"]), {"neighbours": k, "shape": list(features.shape)})
    stored = cache.read([key]).get(key)
    if stored is None:
        exact = len(features) <= approximate.EXACT_ROWS
        found = neighbours.by_cosine(features.to(config["device"]), k) if exact else approximate.by_cosine(features, k)
        stored = np.stack([part.cpu().double() for part in found])
        cache.write({key: stored})
    return neighbours.Neighbours(torch.from_numpy(stored[0]).long(), torch.from_numpy(stored[1]).float())


def knn_graph(features: Tensor, k: int, config: Options, *, weighted: bool) -> sparse.csr_matrix:
    """Each item's `k` nearest, with their cosines or with ones, normalised symmetrically."""
    return graphs.normalised(content_neighbours(features, k, config).graph(weighted=weighted), "symmetric")


def modality_weights(names: Collection[str], text_weight: float) -> list[float]:
    """Text has its weight and the others share the rest; without text or without others, all are equal."""
    if "text" not in names or len(names) == 1:
        return [1 / len(names)] * len(names)
    return [text_weight if name == "text" else (1 - text_weight) / (len(names) - 1) for name in names]


def mixed_knn_graph(features: Mapping[str, Tensor], k: int, text_weight: float, config: Options) -> sparse.csr_matrix:
    """FREEDOM's graph: the modalities' unweighted kNN graphs, mixed by `text_weight`."""
    parts = [knn_graph(rows, k, config, weighted=False) for rows in features.values()]
    weights = modality_weights(features, text_weight)
    return sum(weight * part for weight, part in zip(weights, parts, strict=True))


def frozen_item_graph(features: Mapping[str, Tensor], k: int, text_weight: float, config: Options) -> SparseMatrix:
    return SparseMatrix(mixed_knn_graph(features, k, text_weight, config))
