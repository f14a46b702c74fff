"""Training on all the data, and going on from an earlier run. All data are synthetic."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from test_next_items import DAY, N_ITEMS, SMALL, START, converted, walks
from torch.testing import assert_close

import recbole_mm
from dataset_converters.table import convert_table
from recbole_mm import InputError, Recommender
from recbole_mm.cli import main
from recbole_mm.features import frozen
from recbole_mm.serving.stored_run import StoredRun
from recbole_mm.training import checkpoint


def lists_of(run, **options):
    return dict(Recommender(run, **options).recommend_many(top=5))


def weights_of(run):
    return checkpoint.load(Path(run, "best.pt"))["state_dict"]


def shop(name, items, extra_rows=(), **given):
    """Twelve users buy from `items`, a mapping from id to title."""
    rows = [(f"u{user}", f"i{(user + step) % 10}") for user in range(12) for step in range(6)]
    pd.DataFrame([*extra_rows, *rows], columns=["user", "item"]).to_csv("log.csv", index=False)
    pd.DataFrame(items.items(), columns=["item", "title"]).to_csv("items.csv", index=False)
    convert_table("log.csv", Path(name), items="items.csv", **given)
    return Path(name)


TITLES = {
    f"i{item}": " ".join(["wool", "silk", "hat", "boot", "shirt"][: item % 5 + 1]) + " ." * item for item in range(10)
}
TINY = {"topk": [2], "epochs": 2, "show_progress": False, "text_encoder": "words"}


@pytest.mark.parametrize("model", ["UGTPlus", "EASE", "LightGCN", "Popular"])
def test_a_refit_changes_the_served_lists_and_no_figure(train, model):
    plain, refitted = train(model), train(model, refit=True)
    assert (refitted.valid, refitted.test, refitted.best_epoch) == (plain.valid, plain.test, plain.best_epoch)
    assert lists_of(refitted.folder, as_tested=True) == lists_of(plain.folder, as_tested=True)
    assert lists_of(refitted.folder) == lists_of(refitted.folder / "refit") != lists_of(plain.folder)
    held_out, whole = StoredRun(plain.folder), StoredRun(refitted.folder, refitted=True)
    assert (whole.train != held_out.train + held_out.valid + held_out.test).nnz == 0
    inner = whole.folder.read_result()
    assert inner.on_all_data and not inner.valid and not inner.test and len(inner.history) == plain.best_epoch


def test_a_refit_keeps_the_blend_that_validation_chose(train):
    folder = train("UGTPlus", refit=True).folder
    held_out, whole = weights_of(folder), weights_of(folder / "refit")
    assert_close(whole["weights"], held_out["weights"])
    assert not torch.equal(whole["averages"], held_out["averages"])


def test_a_finished_run_is_refitted_by_resuming_and_loses_a_stale_refit(train, capsys):
    folder, at_once = train("VBPR").folder, train("VBPR", refit=True).folder
    assert main(["train", f"--resume={folder}", "--refit"]) == 0
    assert "trained on all the data" in capsys.readouterr().out
    assert lists_of(folder) == lists_of(at_once)
    recbole_mm.resume(folder, epochs=3, refit=False)
    assert not (folder / "refit").exists() and lists_of(folder / "earlier-2") == lists_of(at_once)


@pytest.mark.parametrize(
    ("model", "options", "cause"), [("VBPR", {"cold_share": 0.2}, "holds items out"), ("SASRec", {}, "cannot do")]
)
def test_a_refit_that_could_not_serve_is_refused(train, model, options, cause):
    with pytest.raises(InputError, match=cause):
        train(model, refit=True, **options)


def test_an_update_follows_new_changed_and_withdrawn_items(towers, files_of, monkeypatch, capsys):
    first = recbole_mm.train("UGTPlus", shop("monday", TITLES), **TINY | {"text_encoder": towers["bert"]}).folder
    before, encoded, real = files_of(first), [], frozen._FrozenTower.encode
    monkeypatch.setattr(frozen._FrozenTower, "encode", lambda *given: encoded.extend(rows := real(*given)) or rows)
    titles = {"new": "denim skirt"} | TITLES | {"i2": "linen hat"}
    del titles["i3"]
    shop("tuesday", titles, [("newcomer", "new"), ("newcomer", "i4"), ("u1", "new")])
    shutil.rmtree("monday")
    assert main(["update", str(first), "--dataset=./tuesday", "--output_dir=next", "--show_progress=false"]) == 0
    assert "New users: 1; new items: 1; withdrawn users: 0; withdrawn items: 1" in capsys.readouterr().out
    assert len(encoded) == 2 and files_of(first) == before
    recommender = Recommender("next")
    offered = {item for item, _ in recommender.recommend("newcomer", 20)}
    assert offered == titles.keys() - {"new", "i4"} and recommender.card("i2").title == "linen hat"
    assert_close(weights_of("next")["weights"], weights_of(first)["weights"])


def test_rows_follow_their_ids_and_words_their_spelling():
    options = TINY | {"start": "scratch", "transformer_size": 16, "n_heads": 2}
    del options["text_encoder"]
    first = recbole_mm.train("UGT", shop("monday", TITLES), **options).folder
    newer = shop("tuesday", {"new": "a hat " * 20} | TITLES, [("newcomer", "new"), ("u7", "i9")])
    second = recbole_mm.update(first, newer, epochs=0).folder

    def rows(run):
        weights, stored = weights_of(run), StoredRun(run)
        names = ["", *stored.user_ids, "padding", *stored.item_ids]
        words = (f"word {word}" for word in weights["content.encoder._extra_state"]["vocabulary"])
        tables = (
            zip(names, weights["ids"], strict=True),
            zip(words, weights["content.encoder.embedders.0.words"], strict=True),
        )
        return {name: row for table in tables for name, row in table}

    before, after = rows(first), rows(second)
    assert list(before).index("word wool") != list(after).index("word wool") and "newcomer" in after
    assert_close({name: after[name] for name in before}, before)


@pytest.mark.parametrize("model", ["UGTPlus", "UGTNext"])
def test_content_gives_the_same_vectors_although_its_axes_turn(model):
    titles = {f"i{item}": f"w{item % 3} v{item % 4} x{item}" for item in range(10)}
    first = recbole_mm.train(model, shop("monday", titles), **TINY).folder
    second = recbole_mm.update(first, shop("tuesday", {"new": "w1 v1 y", "other": "w1 z"} | titles), epochs=0).folder

    def mapped(run):
        weights, stored = weights_of(run), StoredRun(run)
        content = weights["content"] if model == "UGTPlus" else torch.tensor(stored.scorer.statistics.content)
        project = weights["heads.3.project" if model == "UGTPlus" else "project"]
        return (content @ project)[[stored.item_ids.index(item) + 1 for item in titles]]

    assert_close(mapped(second), mapped(first), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["UGTNext", "BuyAgain", "EASE"])
def test_updates_in_a_row_know_the_latest_events(model):
    log, options = (
        walks(),
        {"show_progress": False, "topk": [2]} | (SMALL | {"epochs": 4} if model == "UGTNext" else {}),
    )
    run = recbole_mm.train(model, converted(log[log["time"] < START + 24 * DAY], "day24"), refit=True, **options).folder
    first = run
    for day in (28, 32):
        result = recbole_mm.update(run, converted(log[log["time"] < START + day * DAY], f"day{day}"))
        assert result.updated_from == run.name and result.on_all_data and not result.test
        run = result.folder
    with pytest.raises(InputError, match="no tested lists"):
        Recommender(run, as_tested=True)
    assert StoredRun(run).train.nnz == len(log.drop_duplicates(["user", "item"]))
    if model == "UGTNext":
        again = recbole_mm.update(run, "day32/shop", epochs=0).folder  # with no later event, the ranker stays
        rankers = [weights_of(folder)["ranker.linear"] for folder in (first / "refit", run, again)]
        assert not rankers[0].equal(rankers[1]) and rankers[1].equal(rankers[2])
        following = (log.groupby("user")["item"].last().astype(int) + 1) % N_ITEMS
        assert np.mean([items[0].item_id == str(following[user]) for user, items in lists_of(run).items()]) > 0.9


def test_what_cannot_be_updated_is_refused_and_leaves_nothing(stopped_run, small_shop):
    monday = shop("monday", TITLES)
    run = recbole_mm.train("VBPR", monday, output_dir="run", **TINY).folder
    Path("photos").mkdir()
    Image.new("RGB", (32, 32)).save("photos/i1.png")
    Path("taken").mkdir()
    Path("taken/notes.txt").write_text("mine")
    bpr = recbole_mm.train("BPR", monday, epochs=1, topk=[2], show_progress=False).folder
    for earlier, dataset, options, cause in [
        (bpr, monday, {}, "BPR cannot start from an earlier run"),
        (stopped_run("VBPR"), monday, {}, "is not finished"),
        (run, monday, {"embedding_size": 8}, "takes no embedding_size"),
        (run, monday, {"epochs": -1}, "at least 0"),
        (run, monday, {"output_dir": "taken"}, "is not empty"),
        (run, monday, {"output_dir": "run/inner"}, "within the earlier run"),
        (run, small_shop, {}, "none of the run's items"),
        (run, shop("with_photos", TITLES, image_dir="photos"), {}, "trained on text, and the dataset has"),
    ]:
        with pytest.raises(InputError, match=cause):
            recbole_mm.update(earlier, dataset, **{"output_dir": "next"} | options)
    assert not list(Path().glob("*next*")) and Path("taken/notes.txt").exists()


def test_the_newer_dataset_may_be_split_in_another_way():
    log = walks()
    run = recbole_mm.train("VBPR", converted(log, "by_time"), **TINY).folder
    result = recbole_mm.update(run, converted(log, "at_random", split="random"))
    assert StoredRun(result.folder).train.nnz == len(log.drop_duplicates(["user", "item"]))
