"""The share of each item's ten exact content neighbours that the approximate search finds, on real features."""

import sys
import time

import torch
from torch.nn import functional

from benchmarks.measure import row
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import approximate, frozen
from recbole_mm.settings import Settings


def main(datasets: list[str]) -> None:
    configs = [Settings("FREEDOM", dataset) for dataset in datasets]
    texts = [frozen.features("text", MultiModalDataset(config).content["text"], config).values for config in configs]
    vectors, started = functional.normalize(torch.cat(texts)), time.perf_counter()
    found = approximate.by_cosine(vectors, 10).scores[1::20]
    seconds, tenth = time.perf_counter() - started, (vectors[1::20] @ vectors[1:].T).topk(10).values[:, -1:]
    row(f"{len(vectors):,} items", f"{seconds:.1f} s", f"recall {(found >= tenth - 1e-5).float().mean():.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
