"""A script that finds each point's approximate nearest neighbours. Never import it beside torch."""

import math
import sys

import faiss
import numpy as np

_PROBES = 48
_TRAINING_POINTS = 40_000
_BLOCK_ROWS = 32  # small, since FAISS makes a table for each query and probe at once


def search(points: np.ndarray, count: int) -> np.ndarray:
    """The row numbers of `count` points near each point, with -1 where fewer were found."""
    index = faiss.index_factory(points.shape[1], f"IVF{math.isqrt(len(points))},PQ{points.shape[1] // 2}x4fsr")
    index.train(points[:: max(len(points) // _TRAINING_POINTS, 1)])
    index.add(points)
    faiss.extract_index_ivf(index).nprobe = _PROBES
    found = np.empty((len(points), count), np.int32)
    for start in range(0, len(points), _BLOCK_ROWS):
        found[start : start + _BLOCK_ROWS] = index.search(points[start : start + _BLOCK_ROWS], count)[1]
    return found


if __name__ == "__main__":
    source, target, count = sys.argv[1:]
    np.save(target, search(np.load(source), int(count)))
