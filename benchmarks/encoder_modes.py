"""Seconds an epoch of UGT in the sliced and the exact mode. Exact epochs are scaled up from a few steps.

python benchmarks/encoder_modes.py dataset/sports
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings
from recbole_mm.training.assembly import loaders
from recbole_mm.training.logs import curves_to
from recbole_mm.training.trainer import MultiModalTrainer


def epoch_seconds(dataset: str, steps: int | None, **options: object) -> float:
    with tempfile.TemporaryDirectory() as folder, curves_to(Path(folder)):
        config = Settings("UGT", dataset, options=options)
        config["checkpoint_dir"] = folder
        batches, _, _ = loaders(config, MultiModalDataset(config))
        trainer = MultiModalTrainer(config, config.model_class(config, batches.dataset).to(config["device"]))
        trainer._train_epoch(list(itertools.islice(batches, 1)), 0)  # warms up
        started = time.perf_counter()
        trainer._train_epoch(list(itertools.islice(batches, steps)), 1)
        return (time.perf_counter() - started) * len(batches) / min(steps or len(batches), len(batches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--exact-steps", type=int, default=5)
    arguments = parser.parse_args()
    frozen = epoch_seconds(arguments.dataset, None, use_transformer=False)
    sliced = epoch_seconds(arguments.dataset, None)
    exact = epoch_seconds(arguments.dataset, arguments.exact_steps, encoder_mode="exact")
    print(f"frozen features {frozen:.2f} s, sliced {sliced:.2f} s, exact {exact:.1f} s: {exact / sliced:.1f}x")


if __name__ == "__main__":
    main()
