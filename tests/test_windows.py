"""Comparisons over consecutive windows of time. All data are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import recbole_mm
from dataset_converters.errors import InputError
from dataset_converters.table import convert_table
from dataset_converters.tables.layout import Layout
from dataset_converters.windows import earlier_windows
from recbole_mm.cli import main
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings

DAY, START, DAYS = 86400, 19700 * 86400, 10
OPTIONS = {"topk": [5], "epochs": 1, "text_encoder": "words", "image_encoder": "pixels"}


def convert(out, days=DAYS, listed=True, **layout):
    """Each day brings new users and items. The items table lists one that is first bought on the last day."""
    random = np.random.default_rng(0)
    rows = [
        (f"u{random.integers(20 + 2 * day)}", f"i{random.integers(20 + 2 * day)}", START + day * DAY + second)
        for day in range(DAYS)
        for second in range(40)
    ]
    log = pd.DataFrame([*rows, ("u0", "last", START + DAYS * DAY - 1)], columns=["user_id", "item_id", "timestamp"])
    log = log.sample(frac=1, random_state=0)
    log[log["timestamp"] < START + days * DAY].to_csv("log.csv", index=False)
    ids = ["last", *(f"i{item}" for item in range(22))]
    items = {"item_id": ids, "title": [f"hat {name}" for name in ids], "brand": ['a "b"', *["NA", "c"] * 11]}
    pd.DataFrame(items).to_csv("items.csv", index=False)
    pd.DataFrame({"user_id": [f"u{user}" for user in range(40)], "city": ["a", "b"] * 20}).to_csv("u.csv", index=False)
    Path("photos").mkdir(exist_ok=True)
    for number, name in enumerate(ids):
        Image.new("RGB", (8, 8), (10 * number, 0, 99)).save(f"photos/{name}.png")
    content = {"items": "items.csv", "users": "u.csv", "image_dir": "photos"} if listed else {}
    convert_table("log.csv", out, layout=Layout(**layout or {"holdout": "2d"}), **content)
    return Path(out)


@pytest.mark.parametrize("listed", [True, False])
def test_an_earlier_window_is_the_conversion_of_the_cut_log(listed):
    folders = earlier_windows(convert("data/shop", listed=listed), 2, Path("windows"))
    for folder, days in zip(folders, (DAYS - 2, DAYS - 4), strict=True):
        derived, by_hand = (
            MultiModalDataset(Settings("Popular", place)) for place in (folder, convert("cut/shop", days, listed))
        )
        assert derived.digests[1:] == by_hand.digests[1:]
        assert ("last" in derived.item_ids) == listed
        assert derived.unlisted().tolist() == by_hand.unlisted().tolist()
        for table in [*Path("cut/shop").glob("*.inter"), *Path("cut/shop").glob("*.item")]:
            assert sorted((folder / table.name).read_text().splitlines()) == sorted(table.read_text().splitlines())


def test_compare_gives_each_windows_figures_and_their_means(files_of):
    shop, entries = convert("data/shop"), ["VBPR", "BuyAgain"]
    before = files_of(shop)
    comparison = recbole_mm.compare(entries, "shop", data_path="data", windows=2, output_dir="out", **OPTIONS)
    assert files_of(shop) == before
    by_hand = recbole_mm.compare(entries, convert("cut/shop", DAYS - 2), output_dir="hand", **OPTIONS)
    for label in entries:
        assert comparison.runs["shop, window 1"][label][0].tests == by_hand.runs["shop"][label][0].tests
    titles = ["shop", "shop, window 1", "shop, mean of 2 windows"]
    means = {s.dataset: s.mean for s in comparison.scores if (s.test, s.label, s.metric) == ("test", "VBPR", "ndcg@5")}
    assert list(means) == titles
    latest, earlier, mean = means.values()
    assert latest != earlier
    assert mean == pytest.approx((latest + earlier) / 2)
    for name in ("report.html", "results.md"):
        assert all(f"{title}: test" in Path("out", name).read_text() for title in titles)


def test_the_command_reuses_its_windows_and_runs(capsys):
    command = ["compare", "--models=Popular", f"--dataset={convert('data/shop')}", "--windows=3", "--output_dir=out"]
    for reused in (0, 3):
        assert not main(command)
        printed = capsys.readouterr()
        assert "shop, mean of 3 windows: test" in printed.out
        assert printed.err.count("done before") == reused


@pytest.mark.parametrize(
    ("layout", "windows", "message"),
    [({"split": "time"}, 2, "--holdout 7d"), ({}, 4, "Window 3 .* fewer windows"), ({}, 0, "at least 1")],
)
def test_windows_that_cannot_be_made_are_refused_before_any_run(layout, windows, message):
    with pytest.raises(InputError, match=message):
        recbole_mm.compare(["Popular"], convert("data/shop", **layout), windows=windows, output_dir="out")
    assert not list(Path().glob("out/runs/*"))
