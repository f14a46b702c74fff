"""A week of daily updates against one full retraining, judged on the week that follows.

python -m benchmarks.updates CONVERTED_FOLDER OUT --model=UGTNext
"""

import argparse
import resource
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pandas as pd

from dataset_converters.content_file import read_content
from dataset_converters.folder import EVENTS
from dataset_converters.table import Layout, convert_table
from dataset_converters.tables.times import DAY
from recbole_mm import Recommender
from recbole_mm.runs.folder import RunFolder

DAYS, TOP = 7, 20


def cpu_seconds(*arguments: object) -> float:
    """Of one whole command, with its imports."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "recbole_mm", *map(str, arguments), "--show_progress=false"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def dataset_until(events: pd.DataFrame, texts: pd.DataFrame, end: float, folder: Path) -> Path:
    """As the shop would have converted it then. Items that nobody has yet are unknown."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        known, log, items = events[events["timestamp"] < end], folder.with_suffix(".csv"), folder.parent / "items.csv"
        known.to_csv(log, index=False)
        texts[texts.index.isin(known["item_id"])].to_csv(items, index_label="item_id")
        convert_table(log, folder, items=items, text=list(texts), layout=Layout(holdout="7d"))
    return folder


def recalls(run: Path, earlier: pd.DataFrame, later: pd.DataFrame) -> str:
    """For the users who had an event before: of the items that are new to them, and of all their items."""
    had, wanted = (rows.groupby("user_id")["item_id"].agg(set) for rows in (earlier, later))
    wanted, recommender = wanted[wanted.index.isin(had.index)], Recommender(run)
    found: list[float] = []
    for include_seen in (False, True):
        sought = {user: items if include_seen else items - had[user] for user, items in wanted.items()}
        lists = recommender.recommend_many([user for user in sought if sought[user]], TOP, include_seen=include_seen)
        found.append(fmean(len(sought[user] & dict(items).keys()) / len(sought[user]) for user, items in lists))
    return " | ".join(f"{recall:.4f}" for recall in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a converted folder with times and text")
    parser.add_argument("out", type=Path, help="where the daily datasets and the runs go")
    parser.add_argument("--model", default="UGTNext")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    events = pd.read_parquet(given.dataset / EVENTS, columns=["user_id", "item_id", "timestamp"])
    events = events.astype({"user_id": str, "item_id": str})
    texts = pd.DataFrame.from_dict(
        {item: own["text"] for item, own in read_content(given.dataset).items()}, orient="index"
    )
    end = (events["timestamp"].max() // DAY + 1 - DAYS) * DAY
    days = [dataset_until(events, texts, end - (DAYS - day) * DAY, given.out / f"day{day}") for day in range(DAYS + 1)]
    runs = given.out / f"{given.model}-{given.seed}"
    train = ["train", f"--model={given.model}", f"--seed={given.seed}", "--refit"]
    cpu_seconds(*train, f"--dataset={days[0]}", f"--output_dir={runs / '0'}")
    updates = [
        cpu_seconds("update", runs / str(day - 1), f"--dataset={days[day]}", f"--output_dir={runs / str(day)}")
        for day in range(1, DAYS + 1)
    ]
    full = cpu_seconds(*train, f"--dataset={days[-1]}", f"--output_dir={runs / 'full'}")

    earlier, later = (events[rows] for rows in (events["timestamp"] < end, events["timestamp"] >= end))
    print(f"| {given.model} | First-time Recall@{TOP} | With repeats | CPU seconds |\n|---|---|---|---|")
    print(f"| Retrained with --refit | {recalls(runs / 'full', earlier, later)} | {full:.0f} |")
    print(f"| {DAYS} updates | {recalls(runs / str(DAYS), earlier, later)} | at most {max(updates):.0f} each |")
    RunFolder(runs / "full").refit.rename(runs / "refit")  # which leaves the held-out model to make the lists
    print(f"| Retrained without --refit | {recalls(runs / 'full', earlier, later)} | |")
    print(f"| A week old | {recalls(runs / '0', earlier, later)} | |")


if __name__ == "__main__":
    main()
