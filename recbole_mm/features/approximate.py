"""Nearest neighbours in catalogues too large for all pairs: FAISS proposes, and exact cosines decide."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recbole_mm.blocks.neighbours import Neighbours

EXACT_ROWS = 50_000
_WIDTH = 256
_SPARE_CANDIDATES = 30
_SAMPLE = 20_000


@torch.no_grad()
def by_cosine(vectors: Tensor, k: int) -> Neighbours:
    lengths = vectors.norm(dim=1).clamp(min=1e-12)
    sample = functional.normalize(vectors[:: max(len(vectors) // _SAMPLE, 1)])
    centre = sample.mean(0)
    # Among unit vectors the nearest by distance are the nearest by cosine, and distance survives centring.
    axes = torch.linalg.svd(_sketch(sample - centre), full_matrices=False).Vh[:_WIDTH].T
    axes = functional.pad(axes, (0, -axes.shape[1] % 2))
    candidates = _candidates(vectors @ axes / lengths[:, None] - centre @ axes, k + _SPARE_CANDIDATES)
    found = Neighbours.empty(len(vectors), k, vectors)
    # In small blocks, since each row gathers the whole vectors of its candidates.
    for rows in (slice(start, start + 32) for start in range(0, len(vectors), 32)):
        columns = candidates[rows].long().clamp(min=0)
        products = (functional.embedding(columns, vectors) @ vectors[rows, :, None]).squeeze(2)
        cosines = (products / lengths[columns] / lengths[rows, None]).masked_fill_(columns == 0, -torch.inf).topk(k)
        found.columns[rows], found.scores[rows] = columns.gather(1, cosines.indices), cosines.values
    return found.without_masked()


def _candidates(points: Tensor, count: int) -> Tensor:
    """FAISS gets a process of its own: on macOS it and torch each bring an OpenMP runtime, and two crash.

    multiprocessing would not do, since it either copies this process or runs the user's script again.
    """
    script = Path(__file__).with_name("faiss_search.py")
    environment = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": str(torch.get_num_threads())}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "points.npy"), Path(folder, "candidates.npy")
        np.save(source, points.numpy())
        del points  # the child holds its own copy
        # -P keeps the script's folder off the import path, where its modules could hide others.
        command = [sys.executable, "-P", str(script), str(source), str(target), str(count)]
        subprocess.run(command, env=os.environ | environment, stdin=subprocess.DEVNULL, check=True)
        return torch.from_numpy(np.load(target))


def _sketch(rows: Tensor) -> Tensor:
    """A few rows with about the same leading axes. The generator is its own, so caching changes no run."""
    mix = torch.randn(len(rows), 2 * _WIDTH, generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(rows @ (rows.T @ mix)).Q.T @ rows
