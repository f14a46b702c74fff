"""Folders written by earlier releases still open, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_mm

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("run", ["run", "blend"])
def test_a_run_and_a_dataset_of_format_1_give_their_stored_result_and_train_on(run):
    """`blend` is UGTPlus with the fewer weights of release 0.2."""
    shutil.copytree(FORMAT_1, "moved")
    stored = json.loads(Path(f"moved/{run}/result.json").read_text())
    reopened = recbole_mm.resume(f"moved/{run}", data_path="moved")
    assert (reopened.counts, reopened.history) == (stored["counts"], stored["history"])
    assert reopened.test == pytest.approx(stored["test"], abs=1e-3)
    assert len(recbole_mm.resume(f"moved/{run}", epochs=4).history) == 4


@pytest.mark.parametrize(("run", "data_path"), [("run", "moved"), ("served", None)])
def test_a_run_of_format_1_recommends_what_it_was_tested_on(run, data_path):
    """`run` was stored without its vectors, and `served` has lost its dataset."""
    shutil.copytree(FORMAT_1, "moved")
    recommender = recbole_mm.Recommender(f"moved/{run}", as_tested=True, data_path=data_path)
    tested = np.load(f"moved/{run}/per_user.npz")
    lists = [[item for item, _ in items] for _, items in recommender.recommend_many(tested["user_id"], top=3)]
    assert lists == np.array(recommender.item_ids)[tested["top_items"][:, :3]].tolist()
    assert any(card.photo and card.title for card in recommender.run.cards)
    Path("new.csv").write_text("item,title\nnew,wool hat")
    assert recommender.add_items("new.csv") == ["new"]


def test_an_export_of_format_1_is_what_its_run_exports_today():
    recbole_mm.export(FORMAT_1 / "served", "today")
    for stored in (FORMAT_1 / "export").iterdir():
        read = pd.read_parquet if stored.suffix == ".parquet" else lambda path: pd.Series(path.read_bytes())
        assert read(stored).equals(read(Path("today", stored.name)))
