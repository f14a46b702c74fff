"""Time and peak memory of `recbole-mm convert` on synthetic files, at a tenth of a size and at all of it.

With --sports, the whole of `train --dataset=sports` instead, against a stand-in publisher at the real size.
"""

import argparse
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import publisher
from benchmarks.measure import command, purchases, row


def conversions(folder: Path, n_rows: int, n_items: int, only: str) -> None:
    users, items = purchases(n_rows // 10, n_items, n_rows)
    times = 1_300_000_000 + np.random.default_rng(0).integers(10**8, size=n_rows)
    log = pd.DataFrame({"user": [f"A{user:013}" for user in users], "item": list(map(publisher.asin, items))})
    log = log.assign(rating=5.0, time=times)
    log.to_csv(folder / "log.csv", index=False)
    log.to_parquet(folder / "log.parquet")
    log.to_csv(folder / "ratings.csv", index=False, header=False)
    (folder / "meta.json.gz").write_bytes(publisher.packed(publisher.meta_2014(n_items, "http://photos.invalid")))
    products = (
        {"item": publisher.asin(item), "title": f"Ball {item}", "text": f"{item} " + "Light. " * 60, "brand": item % 99}
        for item in range(n_items)
    )
    (folder / "items.jsonl.gz").write_bytes(publisher.packed(map(json.dumps, products)))
    for words in (
        "table --interactions log.csv --items items.jsonl.gz",
        "table --interactions log.parquet --items items.jsonl.gz",
        "amazon --reviews ratings.csv --meta meta.json.gz --k-core 0 --download_photos=false",
    ):
        if only in words:
            row(
                f"`{words}`",
                f"{n_rows:,} / {n_items:,}",
                *command(f"convert {words} --out shop{len(words)}-{n_rows}", folder),
            )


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
    parser.add_argument("--only", default="", metavar="WORD", help="the commands that hold this word")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.sports:
            sports(Path(folder))
        else:
            conversions(Path(folder), 300_000, 50_000, given.only)
            conversions(Path(folder), 3_000_000, 500_000, given.only)


if __name__ == "__main__":
    main()
