"""Recommending, new items, new users, cold items and export, on synthetic shops."""

import csv
import io
import json
import mmap
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_mm
from dataset_converters.content_file import read_content
from dataset_converters.demo import generate_demo
from dataset_converters.table import convert_table
from recbole_mm import InputError, Recommender
from recbole_mm.blocks.top_k import top_k
from recbole_mm.cli import main
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings


def printed(capsys, *words):
    capsys.readouterr()
    assert main(list(map(str, words))) == 0
    return list(csv.reader(io.StringIO(capsys.readouterr().out)))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "demo"
    generate_demo(folder, n_users=400, n_items=300)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, shop):
    """A moved run whose dataset has gone."""
    root = tmp_path_factory.mktemp("run")
    shutil.copytree(shop, root / "demo")
    recbole_mm.train("UGT", root / "demo", output_dir=root / "first", epochs=8, show_progress=False)
    shutil.rmtree(root / "demo")
    (root / "first" / "last.pt").unlink()
    return (root / "first").rename(root / "moved")


@pytest.mark.parametrize("model", ["BPR", "LightGCN", "EASE", "ItemKNN", "Pop", "VBPR"])
@pytest.mark.parametrize("mask", ["train", "train_valid"])
def test_recommend_gives_the_tested_lists(train, capsys, model, mask):
    result = train(model, mask_at_test=mask)
    lists = {}
    for user, _, item, _ in printed(capsys, "recommend", result.folder, "--all", "--top=20", "--as-tested")[1:]:
        lists.setdefault(user, []).append(item)
    tested, items = np.load(result.folder / "per_user.npz"), np.array(Recommender(result.folder).item_ids)
    assert [lists[user] for user in tested["user_id"]] == items[tested["top_items"]].tolist()


def test_the_tested_lists_break_ties_and_nothing_else(train):
    run = train("Pop").folder
    tested = dict(np.load(run / "per_user.npz"))
    user, recommender = tested["user_id"][0], Recommender(run, as_tested=True)
    longer = recommender.recommend(user, top=40)
    assert len({score for _, score in longer[:20]}) < 20
    assert [item for item, _ in longer[:20]] == [recommender.item_ids[item] for item in tested["top_items"][0]]
    assert len(dict(longer)) == 40
    assert recommender.recommend(user, top=7) == longer[:7]
    np.savez(run / "per_user.npz", **tested | {"top_items": tested["top_items"][:, ::-1]})
    scores = [score for _, score in Recommender(run, as_tested=True).recommend(user, top=40)]
    assert scores == [score for _, score in longer] == sorted(scores, reverse=True)


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("n_items", [30, 640, 9001])
def test_top_k_of_numpy_arrays_equals_a_full_sort(n_items, by_columns):
    scores = np.random.default_rng(0).normal(size=(7, n_items)).copy("F" if by_columns else "C")
    assert (top_k(scores, 5) == np.argsort(-scores)[:, :5]).all()


@pytest.mark.parametrize("model", ["UGTPlus", "ItemKNNCBF", "BPR", "EASE", "ItemKNN", "format-1/served"])
def test_a_finished_run_answers_without_torch_or_recbole(train, python, model):
    run = Path(__file__).parent / model if "/" in model else train(model, epochs=1).folder
    commands = [["recommend", str(run), "--all", "--as-tested", "--html=lists.html"]]
    commands += [["export", str(run), "--out=vectors"]] * (model not in ("ItemKNNCBF", "EASE", "ItemKNN"))
    python(f"""
import sys
from recbole_mm import Recommender, allocator
from recbole_mm.blocks.top_k import top_k
from recbole_mm.cli import main

run = Recommender({str(run)!r})
user = run.user_ids[0]
items = run.history(user)
assert run.recommend(user) and list(run.recommend_many()) and run.for_history(items) and run.similar(items[0])
assert run.card(items[0]).title
assert not allocator.keep_freed_memory.cache_info().currsize
assert not any(map(main, {commands!r}))
assert not {{"torch", "recbole"}} & set(sys.modules)
""")


@pytest.mark.parametrize("model", ["BPR", "EASE", "ItemKNN"])
def test_a_recommender_reads_its_arrays_from_the_mapped_files(train, model):
    run = train(model, epochs=1).folder
    scorer = Recommender(run).scorer
    arrays = [scorer.users, scorer.items] if model == "BPR" else [scorer.similarities]
    for array in [arrays[0].data, arrays[0].indices] if model == "ItemKNN" else arrays:
        assert array.flags.aligned
        while isinstance(array, np.ndarray):
            array = array.base
        assert isinstance(array, mmap.mmap)
    if model == "EASE":  # its matrix is kept once, with the weights
        shutil.copyfile(train(model, reg_weight=1.0).folder / "best.pt", run / "best.pt")
        with pytest.raises(InputError, match="not of this run"):
            Recommender(run)


def test_lists_leave_out_all_that_a_user_has_and_keep_to_the_candidates(run, shop, capsys):
    recommender, log = Recommender(run), pd.read_csv(shop / "demo.inter", sep="\t", names=["user", "item"], header=0)
    owned = set(log.loc[log["user"] == "u0007", "item"])
    everything = recommender.recommend("u0007", top=1000)
    assert {item for item, _ in everything} == set(recommender.item_ids) - owned
    chosen = [everything[50].item_id, everything[3].item_id, min(owned)]
    assert recommender.recommend("u0007", candidates=chosen) == [everything[3], everything[50]]
    Path("users.txt").write_text("u0007\n\nu0001\n")
    header, *rows = printed(capsys, "recommend", run, "--user", "@users.txt", "--top", 1)
    assert header == ["user_id", "rank", "item_id", "score"]
    scorer, items = recommender.run.scorer, np.array(["padding", *recommender.item_ids])
    for row, user in zip(rows, ["u0007", "u0001"], strict=True):
        scores = pd.Series(scorer.items @ scorer.users[1 + recommender.user_ids.index(user)], items)
        scores = scores.drop(["padding", *log.loc[log["user"] == user, "item"]])
        assert row[:3] == [user, "1", scores.idxmax()]
        assert float(row[3]) == pytest.approx(scores.max(), rel=1e-4)


def test_a_visitor_and_an_item_get_items_of_their_material(run, shop):
    recommender = Recommender(run)
    wool = [item for item, record in read_content(shop).items() if "wool" in record["text"]["description"]]
    for items in (recommender.for_history(wool[:5]), recommender.similar(wool[0])):
        assert wool[0] not in dict(items)
        assert len(set(dict(items)) & set(wool)) >= 5  # a sixth of all items are of wool


def copies(shop, count=40):
    """A table of new items, each with the content of a catalogue item."""
    records = list(read_content(shop).items())[:count]
    rows = [(f"new {item}", record["text"]["description"], shop / record["image"]) for item, record in records]
    pd.DataFrame(rows, columns=["Item", "Description", "image"]).to_csv("new.csv", index=False)
    return [item for item, _ in records]


def test_new_items_score_like_their_twins_whatever_comes_with_them(run, shop):
    recommender, twins = Recommender(run), copies(shop)
    new = recommender.add_items("new.csv")
    scores = np.array(
        [[dict(items).get(item, np.nan) for item in twins + new] for _, items in recommender.recommend_many(top=340)]
    )
    old, fresh = (half[np.isfinite(scores).reshape(-1, 2, 40).all(1)] for half in np.split(scores, 2, axis=1))
    assert np.corrcoef(old, fresh)[0, 1] > 0.6
    assert 0.5 < fresh.std() / old.std() < 2

    alone = Recommender(run)
    copies(shop, 1)
    alone.add_items("new.csv")
    assert alone.scorer.items[-1] == pytest.approx(recommender.scorer.items[-40], abs=1e-4)
    Path("more.csv").write_text("item,description\nno photo," + "Soft hat in wool and unheard-of words. " * 30)
    assert alone.add_items("more.csv") == ["no photo"]
    assert alone.recommend("u0001", candidates=["no photo"])[0].score != 0


def test_tthm_encodes_a_new_item_as_it_does_an_unsold_one(train):
    Path("log.csv").write_text(
        "user,item\n" + "".join(f"{user},{(user + n) % 25}\n" for user in range(30) for n in range(5))
    )
    rows = [f"{n},hat {n % 3},{n}.5,big brand {n % 2},a b|c{n % 2}" for n in range(27)]
    Path("items.csv").write_text("\n".join(["item,title,price,brand,tags", *rows]))
    Path("new.csv").write_text(f"item,title,price,brand,tags\nnew{rows[-1]}")
    convert_table("log.csv", "data/shop", items="items.csv")
    recommender = Recommender(train("TTHM", "data/shop").folder)
    recommender.add_items("new.csv")
    scores = dict(recommender.recommend("0", top=30))
    assert scores["new26"] == pytest.approx(scores["26"], abs=1e-5)
    assert scores["new26"] != pytest.approx(scores["25"], abs=1e-5)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("item,description\np0001,Hat", "line 2.*in the catalogue already"),
        ("item,colour\nx,red", "nothing to rank it by"),
    ],
)
def test_a_bad_table_of_new_items_is_refused(run, table, message):
    Path("new.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        Recommender(run).add_items("new.csv")


def test_cold_items_are_no_part_of_the_dataset(shop):
    whole, warm = (MultiModalDataset(Settings("UGT", shop, options={"cold_share": share})) for share in (0, 0.2))
    cold = warm.cold_items().ids
    assert len(cold) == round(0.2 * whole.inter_feat["item_id"].nunique())
    assert sorted(cold + warm.item_ids) == sorted(whole.item_ids)
    assert warm.inter_num + len(warm.cold_pairs) == whole.inter_num


@pytest.mark.parametrize("model", ["UGT", "VBPR", "ItemKNNCBF", "FREEDOM", "LightGCN", "EASE"])
def test_cold_items_are_ranked_above_chance(train, shop, model):
    result = train(model, shop, cold_share=0.2, epochs=12, topk=[5], learning_rate=0.01)
    n_cold = 300 - result.counts["items"]
    assert result.chance["cold"]["recall@5"] == round(5 / n_cold, 4)
    assert result.cold["cold"]["recall@5"] > 2 * 5 / n_cold
    assert result.cold["mixed"]["recall@5"] < result.cold["cold"]["recall@5"]


def test_the_manuals_faiss_example_gives_the_recommenders_list(run, python):
    assert main(["export", str(run), "--out", "vectors"]) == 0
    manual = (Path(__file__).parent.parent / "docs" / "serving.md").read_text()
    example = next(code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "faiss" in code)
    listed = python(f"{example}\nimport sys\nassert 'torch' not in sys.modules\nprint(*recommend('u0007'))")
    assert listed.split() == [item for item, _ in Recommender(run).recommend("u0007")]
    items = pd.read_parquet("vectors/items.parquet")
    assert (np.stack(items["vector"]) == np.load("vectors/items.npy")).all()
    assert items["item_id"].tolist() == Path("vectors/items.ids.txt").read_text().split()
    assert json.loads(Path("vectors/export.json").read_text())["items"] == 300
    Path("vectors/mine.txt").touch()
    with pytest.raises(InputError, match="not an export's"):
        recbole_mm.export(run, "vectors")


@pytest.mark.parametrize(
    ("model", "message"), [("ItemKNNCBF", "item similarities"), ("NCF", "no product of stored vectors")]
)
def test_a_model_without_vectors_says_so(train, model, message):
    with pytest.raises(InputError, match=message):
        recbole_mm.export(train(model, epochs=1).folder, "vectors")


def test_ids_and_titles_stay_text_in_the_gallery_and_the_csv(run, capsys):
    Path("new.csv").write_text("item,description\n=1+1,<p>&lt;script&gt;alert(1)&lt;/script&gt;</p>")
    rows = printed(
        capsys, "recommend", run, "--history=p0001", "--new-items=new.csv", "--candidates==1+1", "--html=a.html"
    )
    page = Path("a.html").read_text()
    assert rows[1][:3] == ["visitor", "1", "'=1+1"]
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert page.count("data:image/jpeg") == 1
