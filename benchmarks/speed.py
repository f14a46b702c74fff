"""Set-up, epoch, validation and peak memory of each model, beside stock RecBole's LightGCN as the yardstick.

Each runs in a process of its own. The default data are synthetic, of Amazon Baby's shape.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import ROOT, peak_megabytes, row, write_shop
from recbole_mm.registry import model_names

YARDSTICK = "yardstick"
BATCH_SIZE = 2048
# Seconds of MMRec (commit e775373) for an epoch and a validation on Baby, and its peak in MB. They were measured
# separately, on a machine where the yardstick took 5 s. MMGCN and LATTICE did not finish in 130 s.
MMREC_YARDSTICK = 5.0
MMREC = {
    "VBPR": (8.7, 1020),
    "BM3": (23.2, 1310),
    "FREEDOM": (25.0, 1310),
    "SLMRec": (27.2, 1380),
    "MGCN": (31.6, 1670),
    "SMORE": (41.3, 1750),
    "LGMRec": (67.0, 1190),
    "GRCN": (77.1, 2200),
}
MMREC_UNFINISHED = {"MMGCN": 130.0, "LATTICE": 130.0}
IN_WARPREC = ("VBPR", "BM3", "FREEDOM", "MGCN", "MMGCN", "LATTICE")


def measure(model: str, folder: Path, epochs: int, options: dict[str, str]) -> dict[str, float]:
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model

    from recbole_mm.data.dataset import MultiModalDataset
    from recbole_mm.settings import Settings
    from recbole_mm.training.assembly import loaders
    from recbole_mm.training.trainer import MultiModalTrainer

    given: dict[str, Any] = {"data_path": str(folder.parent), "train_batch_size": BATCH_SIZE, "show_progress": False}
    if model == YARDSTICK:
        config = Config("LightGCN", folder.name, config_dict=given | {"n_layers": 2, "eval_batch_size": 2_000_000})
        started = time.perf_counter()
        train, valid, _ = data_preparation(config, create_dataset(config))
        trainer = Trainer(config, get_model("LightGCN")(config, train._dataset).to(config["device"]))
        trainer.eval_collector.data_collect(train)
    else:
        config = Settings(model, folder.name, options=given | options)
        started = time.perf_counter()
        train, valid, _ = loaders(config, MultiModalDataset(config))
        trainer = MultiModalTrainer(config, config.model_class(config, train._dataset).to(config["device"]))
    times = [time.perf_counter()]
    for epoch in range(epochs):
        trainer._train_epoch(train, epoch)
        times.append(time.perf_counter())
        trainer._valid_epoch(valid)
        times.append(time.perf_counter())
    spans = np.diff(times)
    return {
        "set-up": times[0] - started,
        "epoch": min(spans[::2]),
        "validation": min(spans[1::2]),
        "peak": peak_megabytes(),
    }


def in_own_process(python: str, module: str, *words: object, folder: str) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(ROOT.absolute())}
    done = subprocess.run(
        [python, "-m", module, *map(str, words)], capture_output=True, text=True, cwd=folder, env=environment
    )
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def table(given: argparse.Namespace, folder: Path, scratch: str) -> None:
    def run(entry: str, epochs: int) -> dict[str, float]:
        words = ["--only", entry, "--dataset", folder, "--epochs", epochs]
        return in_own_process(sys.executable, "benchmarks.speed", *words, folder=scratch)

    yardstick = None if given.no_yardstick else run(YARDSTICK, given.epochs)
    row("Model", "Set-up", "Epoch", "Validation", "Peak MB", "Times MMRec", "MMRec's MB", "Times WarpRec")
    row(*["---"] * 8)
    ratios = []
    for entry in ([YARDSTICK] if yardstick else []) + (given.models or model_names()):
        ours = yardstick if yardstick and entry == YARDSTICK else run(entry, given.epochs)
        peers = ["", "", ""]
        if yardstick and not given.dataset:
            scale = yardstick["epoch"] / MMREC_YARDSTICK / (ours["epoch"] + ours["validation"])
            if entry in MMREC:
                ratios.append(MMREC[entry][0] * scale)
                peers[:2] = f"{ratios[-1]:.1f}", f"{MMREC[entry][1]:,}"
            elif entry in MMREC_UNFINISHED:
                peers[0] = f"{MMREC_UNFINISHED[entry] * scale:.1f} or more"
        if given.warprec and entry in IN_WARPREC:
            theirs = in_own_process(given.warprec, "benchmarks.warprec_epoch", entry, folder, folder=scratch)
            peers[2] = f"{theirs['epoch'] / (ours['epoch'] + ours['validation']):.1f}"
        row(entry, *(f"{ours[name]:.2f}" for name in ("set-up", "epoch", "validation")), f"{ours['peak']:,}", *peers)
    if ratios:
        print(f"\nGeometric mean over {len(ratios)} models: {statistics.geometric_mean(ratios):.1f} times MMRec.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="'MODEL name=value ...'", help="default: all")
    parser.add_argument("--dataset", type=lambda path: Path(path).absolute(), help="a dataset folder")
    parser.add_argument("--shape", type=int, nargs=3, metavar=("USERS", "ITEMS", "PAIRS"), help="other synthetic data")
    parser.add_argument("--widths", type=int, nargs=2, default=(4096, 384), help="of its image and text features")
    parser.add_argument("--epochs", type=int, default=2, help="the fastest counts (default: 2)")
    parser.add_argument("--warprec", metavar="PYTHON", help="the interpreter of an environment with warprec[graph]")
    parser.add_argument("--no-yardstick", action="store_true")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    given = parser.parse_args()
    sys.argv[1:] = []  # RecBole's Config reads it
    if given.only:
        model, *words = given.only.split()
        options = {"cache_dir": "cache"} if given.dataset.name == "synthetic" else {}
        print(
            json.dumps(measure(model, given.dataset, given.epochs, options | dict(word.split("=") for word in words)))
        )
        return
    with tempfile.TemporaryDirectory() as scratch:
        n_users, n_items, count = given.shape or (19_445, 7_050, 160_792)
        folder = given.dataset or write_shop(Path(scratch, "synthetic"), n_users, n_items, count, given.widths)
        given.dataset = given.dataset or given.shape
        table(given, folder, scratch)


if __name__ == "__main__":
    main()
