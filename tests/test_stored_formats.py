"""Folders written by earlier releases still open, whole, and today's files hold what they were given."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from recbole.quick_start import load_data_and_model, run_recbole
from torch.testing import assert_close

import recbole_mm
from recbole_mm import InputError, Recommender
from recbole_mm.runs import migrations, tensor_file
from recbole_mm.runs.tensor_file import TensorFile, write_tensor_file
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint

TESTS = Path(__file__).parent
# `run` was stored without its vectors, and `blend` is UGTPlus with the fewer weights of release 0.2.
# `format-2/blend` is UGTPlus of release 0.5, and `heads` that of 0.6.
RESUMABLE = ["format-1/run", "format-1/blend", "format-2/run", "format-2/blend", "format-2/heads"]


@pytest.fixture
def moved(monkeypatch):
    """Copies a stored run, with the dataset beside it, as a later release finds it."""
    monkeypatch.setattr(recbole_mm, "__version__", "99.0")

    def copy(run):
        shutil.copytree(TESTS / "format-1/shop", "data/shop")
        return Path(shutil.copytree(TESTS / run, "moved"))

    return copy


def check_tested_lists(run, share=1.0, **options):
    recommender, tested = Recommender(run, as_tested=True, **options), np.load(run / "per_user.npz")
    lists = [[item for item, _ in items] for _, items in recommender.recommend_many(tested["user_id"], top=3)]
    assert (np.array(lists) == np.array(recommender.item_ids)[tested["top_items"][:, :3]]).all(1).mean() >= share
    return recommender


@pytest.mark.parametrize("name", RESUMABLE)
def test_a_stored_run_gives_its_result_and_trains_on_from_its_weights(moved, name):
    run = moved(name)
    stored, before = json.loads((run / "result.json").read_text()), checkpoint.load(run / "last.pt")
    reopened = recbole_mm.resume(run, data_path="data")
    assert (reopened.counts, reopened.history, reopened.test) == (stored["counts"], stored["history"], stored["test"])

    longer, after = recbole_mm.resume(run, epochs=4, stopping_step=9), checkpoint.load(run / "last.pt")
    assert longer.history[:2] == stored["history"]
    assert [epoch["epoch"] for epoch in longer.history] == [1, 2, 3, 4]
    assert after["optimizer"]["state"][0]["step"] == 2 * before["optimizer"]["state"][0]["step"]
    # Two small steps: weights that were left as they were, or drawn afresh, would both fail.
    first, second = (
        state["state_dict"]["heads.0.ids" if name == "format-2/heads" else "ids"] for state in (before, after)
    )
    assert 0 < (second - first).norm() < 0.5 * first.norm()
    assert json.loads((run / "result.json").read_text())["format_version"] == 2
    check_tested_lists(run)
    assert json.loads((run / "earlier-1/result.json").read_text()) == stored


@pytest.mark.parametrize("name", [*RESUMABLE, "format-1/served", "format-2/ease"])
def test_a_stored_run_recommends_what_it_was_tested_on_and_is_left_as_it_is(moved, files_of, name):
    run = moved(name)
    if name in ("format-1/served", "format-2/run"):
        shutil.rmtree("data")
    before = files_of(run)
    # `blend` is scored anew, and its release gave an item without a photo another content vector.
    recommender = check_tested_lists(run, 0.8 if name == "format-1/blend" else 1, data_path="data")
    assert any(card.photo and card.title for card in map(recommender.card, recommender.item_ids))
    Path("new.csv").write_text("item,title,description\nnew,wool hat,wool hat")
    assert recommender.add_items("new.csv") == ["new"]
    assert "new" in dict(recommender.recommend(recommender.user_ids[0], top=99))
    assert files_of(run) == before


def test_training_on_replaces_the_arrays_of_format_1(moved):
    run = moved("format-1/served")
    shutil.copyfile(TESTS / "format-1/run/last.pt", run / "last.pt")
    recbole_mm.resume(run, epochs=3, data_path="data")
    assert {path.name for path in run.glob("*.npz")} == {"per_user.npz"}
    check_tested_lists(run)
    check_tested_lists(run / "earlier-1")


def test_an_export_of_format_1_is_what_its_run_exports_today():
    recbole_mm.export(TESTS / "format-1/served", "today")
    for stored in (TESTS / "format-1/export").iterdir():
        read = pd.read_parquet if stored.suffix == ".parquet" else lambda path: pd.Series(path.read_bytes())
        assert read(stored).equals(read(Path("today", stored.name)))


@pytest.mark.parametrize(
    ("model", "today", "then"), [("DRAGON", "preferences", "tastes"), ("SMORE", "preference", "taste")]
)
def test_renamed_weights_are_found_in_subclasses_too(build, model, today, then):
    built, _ = build(model)
    weights = {name.replace(today, then): value for name, value in built.state_dict().items()}
    assert weights.keys() != built.state_dict().keys()
    classes = [base.__name__ for base in type(built).__mro__]
    migrations.checkpoint_from_format_1(weights, built.config.final_config_dict, classes)
    assert list(weights) == list(built.state_dict())


def test_the_blend_of_release_0_2_keeps_each_parts_weight():
    path = TESTS / "format-1/blend/best.pt"
    gnn, popularity, factors, *contents = torch.load(path, weights_only=True)["state_dict"]["weights"].tolist()
    weights = checkpoint.load(path)["state_dict"]["weights"].tolist()
    assert weights == [gnn, popularity, 0, factors, 0, contents[0], 0, contents[1], 0, contents[2], 0]


def test_ugtplus_of_release_0_5_is_ugtplusgcn_with_the_same_scores(moved):
    run = moved("format-2/blend")
    assert Settings(config_files=[run / "settings.yaml"], options={"data_path": "data"})["model"] == "UGTPlusGCN"
    assert checkpoint.load(run / "best.pt")["config"]["model"] == "UGTPlusGCN"
    stored = Recommender(run).recommend("u0001")
    (run / "scores.safetensors").unlink()
    assert dict(Recommender(run, data_path="data").recommend("u0001")) == pytest.approx(dict(stored), abs=1e-3)


def test_the_settings_of_release_0_3_are_read_for_tthm_too(train):
    """It shares some of UGT's options, and lacks others."""
    run = train("TTHM", epochs=1).folder
    (run / "identity.json").unlink()
    assert len(recbole_mm.resume(run, epochs=2).history) == 2


def test_a_later_format_is_refused(moved, monkeypatch):
    run = moved("format-2/run")
    (run / "ids.json").write_text('{"format_version": 3}')
    with monkeypatch.context() as patch:
        patch.setattr(tensor_file, "FORMAT_VERSION", 3)
        checkpoint.save({}, run / "best.pt")
    for use in (Recommender, recbole_mm.resume, lambda run: load_data_and_model(run / "best.pt")):
        with pytest.raises(InputError, match=r"later release, in format 3.*Upgrade"):
            use(run)


def test_nothing_of_format_2_is_unpickled(train, monkeypatch):
    run = train("VBPR", epochs=1).folder
    for module, name in ((torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("it unpickled"))
    recbole_mm.resume(run, epochs=2)
    Path("new.csv").write_text("item,description\nnew,wool hat")
    Recommender(run).add_items("new.csv")
    weights, model = safetensors.torch.load_file(run / "best.pt"), load_data_and_model(run / "best.pt")[1]
    for name, parameter in model.named_parameters():
        assert weights[f"state_dict/{name}"].equal(parameter.cpu())


def test_recboles_own_checkpoints_stay_readable_by_torch(small_shop):
    """RecBole's models read pretrained weights with a bare torch.load."""
    run_recbole("BPR", "demo", config_dict={"data_path": str(small_shop.parent), "epochs": 1, "show_progress": False})
    [path] = Path("saved").glob("*.pth")
    assert_close(torch.load(path)["state_dict"], load_data_and_model(path)[1].state_dict())


def test_a_checkpoint_gives_back_what_it_was_given():
    layer, plain = torch.nn.BatchNorm1d(3), {1: (None, -np.inf, {"a"}), "1": [b"\0", torch.device("cpu"), torch.half]}
    tensors = {
        1: torch.rand(2, 3).bfloat16(),
        "1": torch.tensor(2 + 1j),
        "empty": torch.empty(4, 0),
        "odd": torch.tensor([True, False, True]),
        "channels last": torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "sparse": torch.eye(3).to_sparse(),
    }
    checkpoint.save({"state_dict": layer.state_dict(), "tensors": tensors, "plain": plain}, "state.pt")
    state = checkpoint.load("state.pt")
    assert state["plain"] == plain
    assert_close(state["tensors"], tensors, rtol=0, atol=0, check_stride=True)
    assert state["state_dict"]._metadata == layer.state_dict()._metadata


def test_any_changed_or_missing_byte_is_noticed():
    arrays, path = {"a": np.arange(3, dtype=np.int8), "b": np.ones((2, 2), np.float32)}, Path("file")
    write_tensor_file(path, arrays, {"epoch": 1})
    whole = path.read_bytes()
    flipped = (whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in range(len(whole)))
    for number, damaged in enumerate([*flipped, *(whole[:length] for length in range(len(whole)))]):
        (path := Path(str(number))).write_bytes(damaged)
        with pytest.raises(InputError, match=r"is damaged|later release"):
            dict(TensorFile(path))


def test_a_stored_log_of_events_and_its_ugtnext_run_open_whole(moved):
    run = moved("format-2/next")
    shutil.copytree(TESTS / "format-2/orders", "data/orders")
    assert len(check_tested_lists(run).for_history(["i1", "i2"], top=3)) == 3
    stored = json.loads((run / "result.json").read_text())
    longer = recbole_mm.resume(run, data_path="data", epochs=3, stopping_step=9)
    assert (longer.history[:2], len(longer.history)) == (stored["history"], 3)
    assert longer.breakdown_users["with_repeats"] == 20


@pytest.mark.parametrize(
    ("name", "dataset"),
    [("format-1/served", "format-1/shop"), ("format-2/blend", "format-1/shop"), ("format-2/next", "format-2/orders")],
)
def test_a_run_of_an_earlier_release_can_be_updated(moved, name, dataset):
    result = recbole_mm.update(moved(name), TESTS / dataset, epochs=1)
    recommender = Recommender(result.folder)
    assert not any(result.changes.values()) and len(recommender.recommend(recommender.user_ids[0], top=3)) == 3


@pytest.mark.parametrize("name", ["refitted", "updated"])
def test_a_stored_run_on_all_the_data_gives_the_lists_of_its_release(moved, name):
    lists = json.loads((TESTS / "format-2/lists.json").read_text())[name]
    recommender = Recommender(moved(f"format-2/{name}"))
    assert {user: [item for item, _ in items] for user, items in recommender.recommend_many(lists, 3)} == lists
    assert recommender.run.folder.read_result().on_all_data
