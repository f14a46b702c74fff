"""Whole commands on one dataset, imports included, and a loaded Recommender."""

import argparse
import statistics
import tempfile
import time
import timeit
from contextlib import chdir
from pathlib import Path

from benchmarks.measure import command, row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=lambda path: Path(path).absolute())
    dataset = parser.parse_args().dataset
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("space.hyper").write_text("n_layers choice [1,2,3]")
        for words in (
            "--version",
            f"train --model=UGT --epochs=1 --output_dir=run --dataset={dataset}",
            f"tune --model=FREEDOM --params_file=space.hyper --epochs=1 --output_dir=search --dataset={dataset}",
            f"compare --models=FREEDOM,VBPR --epochs=1 --output_dir=table --dataset={dataset}",
            "recommend run --all",
            "export run --out vectors",
        ):
            row(f"`{words.partition(' --dataset')[0]}`", *command(words, Path()))

        from recbole.quick_start import run_recbole

        from recbole_mm import Recommender

        recommender = Recommender("run")
        row(
            "Lists for all users, once loaded",
            f"{timeit.timeit(lambda: list(recommender.recommend_many()), number=1):.2f} s",
        )
        users = iter(recommender.user_ids)
        once = statistics.median(timeit.repeat(lambda: recommender.recommend(next(users)), number=1, repeat=200))
        row("One user's list", f"{1000 * once:.2f} ms")
        started = time.perf_counter()
        run_recbole("UGT", dataset.name, config_dict={"data_path": str(dataset.parent), "epochs": 1, "state": "ERROR"})
        row("Stock `run_recbole`, UGT, one epoch, without imports", f"{time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
