"""Time and peak memory of `recbole-mm convert` on synthetic files, and of loading the result for training.

With --sports, the whole of `train --dataset=sports` instead, against a stand-in publisher at the real size.
"""

import argparse
import gzip
import io
import json
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import csv, parquet

from benchmarks import publisher
from benchmarks.measure import command, peak_megabytes, purchases, row

COMMANDS = (
    "table --interactions log.csv --items items.jsonl.gz",
    "table --interactions log.parquet --items items.jsonl.gz",
    "amazon --reviews ratings.csv --meta meta.json.gz --k-core 0 --download_photos=false",
)


def write_inputs(folder: Path, n_rows: int, n_items: int, names: str) -> None:
    """The files that `names` mentions."""
    users, items = purchases(n_rows // 10, n_items, n_rows)
    log = pa.table(
        {
            "user": pa.array(f"A{user:013}" for user in range(n_rows // 10)).take(users),
            "item": pa.array(map(publisher.asin, range(n_items))).take(items),
            "rating": np.full(n_rows, 5.0),
            "time": 1_300_000_000 + np.random.default_rng(0).integers(10**8, size=n_rows),
        }
    )
    products = (
        {"item": publisher.asin(item), "title": f"Ball {item}", "text": f"{item} " + "Light. " * 60, "brand": item % 99}
        for item in range(n_items)
    )
    writers: dict[str, Callable[[Path], object]] = {
        "log.csv": lambda path: _write_csv(log, path, header=True),
        "ratings.csv": lambda path: _write_csv(log, path, header=False),
        "log.parquet": lambda path: parquet.write_table(log, path),
        "items.jsonl.gz": lambda path: _write_packed(map(json.dumps, products), path),
        "meta.json.gz": lambda path: _write_packed(publisher.meta_2014(n_items, "http://photos.invalid"), path),
    }
    for name in filter(names.__contains__, writers):
        writers[name](folder / name)


def _write_csv(log: pa.Table, path: Path, *, header: bool) -> None:
    with path.open("wb") as stream:
        stream.write(f"{','.join(log.column_names)}\n".encode() * header)
        spelt = log.set_column(2, "rating", pa.repeat("5.0", len(log)))
        csv.write_csv(spelt, stream, csv.WriteOptions(include_header=False, quoting_style="none"))


def _write_packed(lines: Iterable[str], path: Path) -> None:
    with gzip.open(path, "wt", compresslevel=1, encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def conversions(folder: Path, n_rows: int, n_items: int, only: str) -> None:
    chosen, size = [words for words in COMMANDS if only in words], f"{n_rows:,} / {n_items:,}"
    write_inputs(folder, n_rows, n_items, " ".join(chosen))
    for words in chosen:
        row(f"`{words}`", size, *command(f"convert {words} --out shop", folder))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            row("loading it for training", size, *fresh.submit(loading, folder / "shop").result())
        shutil.rmtree(folder / "shop")


def loading(dataset: Path) -> tuple[str, str]:
    """The seconds to load, split and gather the content, once torch is imported; and the process's peak memory."""
    from recbole_mm.data.dataset import MultiModalDataset
    from recbole_mm.settings import Settings

    config, started = Settings("VBPR", dataset), time.perf_counter()
    MultiModalDataset(config).build()[0].required_content()
    return f"{time.perf_counter() - started:.1f} s", f"{peak_megabytes():,} MB"


def sports(folder: Path) -> None:
    n_users, n_items, photo = 35_598, 18_357, io.BytesIO()
    Image.effect_noise((300, 300), 8).convert("RGB").save(photo, "JPEG")
    # Five rounds over the users and items make a 5-core; the other pairs are drawn.
    pairs = {(user, (user + 3001 * turn) % n_items) for user in range(n_users) for turn in range(5)}
    for pair in zip(*(part.tolist() for part in purchases(n_users, n_items, 200_000)), strict=True):
        if len(pairs) < 296_337:
            pairs.add(pair)
    with publisher.publishing() as server:
        server.files = {
            "/categoryFiles/reviews_Sports_and_Outdoors_5.json.gz": publisher.packed(publisher.reviews_2014(pairs)),
            "/categoryFiles/meta_Sports_and_Outdoors.json.gz": publisher.packed(
                publisher.meta_2014(532_197, server.url)
            ),
            **{
                f"/images/I/{item}._SY300_.jpg": photo.getvalue() + b"%d" % item
                for item in range(n_items)
                if item % 100
            },
        }
        options = f"--base_url={server.url} --allow_private_addresses --image_encoder=pixels --text_encoder=words"
        for run in ("first", "second"):
            server.requests.clear()
            figures = command(f"train --dataset=sports --epochs=1 --cache_dir=cache {options}", folder, quiet=False)
            row(f"{run} run", f"{len(server.requests):,} requests", *figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sports", action="store_true")
    parser.add_argument("--large", action="store_true", help="30 million rows, in place of 300,000 and 3 million")
    parser.add_argument("--only", default="", metavar="WORD", help="the commands that hold this word")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.sports:
            sports(Path(folder))
        elif given.large:
            conversions(Path(folder), 30_000_000, 500_000, given.only)
        else:
            conversions(Path(folder), 300_000, 50_000, given.only)
            conversions(Path(folder), 3_000_000, 500_000, given.only)


if __name__ == "__main__":
    main()
