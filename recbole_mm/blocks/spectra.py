"""Item vectors that need no training: whitened content, and the leading factors of the interactions."""

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn import functional

from recbole_mm.blocks import graphs
from recbole_mm.blocks.neighbours import has_content

_SAMPLE = 20_000


def _leading(matrix: np.ndarray | sparse.csr_matrix, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Singular values, and the right singular vectors as rows."""
    return randomized_svd(matrix, min(size, *matrix.shape), n_iter=3, random_state=0)[1:]


def whitening(features: Tensor, size: int, power: float) -> tuple[Tensor, Tensor]:
    """The centre, and the leading principal axes as columns, each divided by its spread to `power`."""
    centre = features.mean(0)
    sample = (features[:: -(-len(features) // _SAMPLE)] - centre).numpy()
    spreads, axes = _leading(sample, size)
    # The floor keeps rounding noise from being blown up where the features have few dimensions.
    return centre, torch.from_numpy(axes.T / np.maximum(spreads, 1e-3 * spreads[0] + 1e-12) ** power)


def components(features: Tensor, centre: Tensor, axes: Tensor) -> Tensor:
    """Unit rows. An item that lacks the modality lies at the centre, and gets zeros."""
    rows = torch.cat([(block - centre) @ axes for block in features.split(4096)])
    return functional.normalize(rows) * has_content(features)[:, None]


def whitened(features: Tensor, size: int, power: float) -> Tensor:
    return components(features, *whitening(features, size, power))


def interaction_factors(pairs: sparse.csr_matrix, size: int) -> tuple[Tensor, Tensor]:
    """Items' vectors as parts of a history and as candidates. Their products are smoothed co-purchase counts."""
    strengths, axes = _leading(graphs.normalised_pairs(pairs), size)
    factors, degrees = axes.T * strengths, pairs.getnnz(axis=0)[:, None]
    return torch.from_numpy(factors / (degrees + 1) ** 0.25).float(), torch.from_numpy(factors * degrees**0.25).float()


def ease_factors(pairs: sparse.csr_matrix, size: int, penalty: float) -> tuple[Tensor, Tensor]:
    """Likewise. At full size their products, off the diagonal, are the weights of EASE (Steck, WWW 2019)."""
    strengths, axes = _leading(pairs.astype(np.float32), size)
    shrunk = axes.T * strengths**2 / (strengths**2 + penalty)
    return torch.from_numpy(shrunk), torch.from_numpy(axes.T / (1 - (shrunk * axes.T).sum(1, keepdims=True)))
