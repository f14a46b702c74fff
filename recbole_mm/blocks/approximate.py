"""Nearest neighbours in catalogues too large for all pairs: FAISS proposes, and exact cosines decide."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from recbole_mm.blocks.neighbours import Neighbours

EXACT_ROWS = 50_000
_WIDTH = 256
_PROBES = 48
_SPARE_CANDIDATES = 30
_SAMPLE = 20_000


@torch.no_grad()
def by_cosine(vectors: Tensor, k: int) -> Neighbours:
    import faiss

    lengths = vectors.norm(dim=1).clamp(min=1e-12)
    sample = functional.normalize(vectors[:: max(len(vectors) // _SAMPLE, 1)])
    centre = sample.mean(0)
    # Among unit vectors the nearest by distance are the nearest by cosine, and distance survives centring.
    axes = torch.linalg.svd(_sketch(sample - centre), full_matrices=False).Vh[:_WIDTH].T
    axes = functional.pad(axes, (0, -axes.shape[1] % 2))
    narrow = (vectors @ axes / lengths[:, None] - centre @ axes).numpy()
    index = faiss.index_factory(narrow.shape[1], f"IVF{math.isqrt(len(narrow))},PQ{narrow.shape[1] // 2}x4fsr")
    index.train(narrow[:: max(len(narrow) // (2 * _SAMPLE), 1)])
    index.add(narrow)
    faiss.extract_index_ivf(index).nprobe = _PROBES
    found = Neighbours.empty(len(vectors), k, vectors)
    # In small blocks, since FAISS makes a table for each query and probe at once.
    for rows in (slice(start, start + 32) for start in range(0, len(vectors), 32)):
        columns = torch.from_numpy(index.search(narrow[rows], k + _SPARE_CANDIDATES)[1]).clamp(min=0)
        products = (functional.embedding(columns, vectors) @ vectors[rows, :, None]).squeeze(2)
        cosines = (products / lengths[columns] / lengths[rows, None]).masked_fill_(columns == 0, -torch.inf).topk(k)
        found.columns[rows], found.scores[rows] = columns.gather(1, cosines.indices), cosines.values
    return found.without_barred()


def _sketch(rows: Tensor) -> Tensor:
    """A few rows with about the same leading axes. The generator is its own, so caching changes no run."""
    mix = torch.randn(len(rows), 2 * _WIDTH, generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(rows @ (rows.T @ mix)).Q.T @ rows
