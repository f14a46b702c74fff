"""CPU seconds of a training epoch of UniSRec at SASRec's size, beside stock RecBole's SASRec, on one thread.

Both learn from the same targets of a dataset folder, in batches of the same size. SASRec pads every
history to one length, so its batches cost alike: some are timed, and their mean is scaled to an epoch.
"""

import argparse
import contextlib
import logging
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model

from benchmarks.measure import row
from recbole_mm.allocator import keep_freed_memory
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings
from recbole_mm.training.assembly import loaders
from recbole_mm.training.trainer import MultiModalTrainer

Timing = tuple[str, float]  # which batches were timed, and the seconds of an epoch
STOCK, WIDTH, LENGTH = "Stock RecBole's SASRec", 64, 50
SHARED = {"n_layers": 2, "n_heads": 2, "inner_size": 256, "train_batch_size": 2048, "use_gpu": False}


def stock_epochs(dataset: MultiModalDataset, timed: int) -> dict[str, Timing]:
    """RecBole reads the training events from a file of its own."""
    events = dataset.events
    lines = (
        f"{u}\t{i}\t{n}\n" for n, (u, i) in enumerate(zip(events.users.tolist(), events.items.tolist(), strict=True))
    )
    Path("events").mkdir()
    Path("events/events.inter").write_text("user_id:token\titem_id:token\ttimestamp:float\n" + "".join(lines))
    options: dict[str, Any] = {
        "data_path": ".",
        "load_col": None,
        "hidden_size": WIDTH,
        "MAX_ITEM_LIST_LENGTH": LENGTH,
        "train_neg_sample_args": None,
        "eval_args": {"split": {"RS": [1, 0, 0]}, "order": "TO", "group_by": "none"},
    }
    config = Config("SASRec", "events", config_dict=SHARED | options)
    batches = data_preparation(config, create_dataset(config))[0]
    model = get_model("SASRec")(config, batches._dataset)
    if timed + 1 >= len(batches):
        sys.exit(f"An epoch has only {len(batches)} batches, and the last is short. Lower --batches.")
    optimizer, full_batches = torch.optim.Adam(model.parameters()), len(batches._dataset) / config["train_batch_size"]

    def epoch() -> Timing:
        times = []
        for batch in islice(batches, timed + 1):
            optimizer.zero_grad()
            model.calculate_loss(batch).backward()
            optimizer.step()
            times.append(time.process_time())
        seconds = (times[-1] - times[0]) / timed * full_batches  # the first batch only warms up
        return f"{timed} of {len(batches)}, scaled", seconds

    stock = epoch()
    keep_freed_memory()  # our trainer calls this, and RecBole's does not
    return {STOCK: stock, "SASRec with our allocator settings": epoch()}


def our_epoch(config: Settings) -> Timing:
    windows = loaders(config, MultiModalDataset(config))[0]
    trainer = MultiModalTrainer(config, config.model_class(config, windows.dataset))
    started = time.process_time()
    trainer._train_epoch(windows, 0)
    return f"all {len(windows)}", time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=lambda path: Path(path).absolute(), help="a dataset folder")
    parser.add_argument("variants", nargs="*", metavar="'name=value ...'", help="settings of UniSRec to time as well")
    parser.add_argument("--batches", type=int, default=5, help="how many of SASRec's to time (default: 5)")
    given = parser.parse_args()
    if given.batches < 1:
        parser.error("--batches must be at least 1")
    sys.argv[1:] = []  # RecBole's Config reads it
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    options = SHARED | {"embedding_size": WIDTH, "history_length": LENGTH}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        configs = {
            entry: Settings("UniSRec", given.dataset, options=options | dict(word.split("=") for word in entry.split()))
            for entry in ["", *given.variants]
        }
        timings = stock_epochs(MultiModalDataset(configs[""]).build()[0], given.batches)
        timings |= {f"UniSRec {entry}".strip(): our_epoch(config) for entry, config in configs.items()}
    row("Model", "Batches timed", "CPU seconds an epoch", "Times as fast")
    row(*["---"] * 4)
    for name, (timed, seconds) in timings.items():
        row(name, timed, f"{seconds:.1f}", f"{timings[STOCK][1] / seconds:.1f}")


if __name__ == "__main__":
    main()
