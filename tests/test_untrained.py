"""No list comes from an untrained vector, or offers what the items table lacks. The data are synthetic."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_mm
from dataset_converters.table import convert_table
from dataset_converters.vectors import Vectors
from recbole_mm import InputError, Recommender
from recbole_mm.cli import main
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings

GROUPS, ITEMS = 4, 60
QUICK = {"topk": [5], "learning_rate": 0.05, "epochs": 15, "train_batch_size": 256}


def write_shop(root, vectors, listed=range(ITEMS + 1)):
    """Users buy within one group. `late` users first buy in validation, and `new` ones in the test."""
    random, rows = np.random.default_rng(0), []
    for kind, count, parts in (
        ("old", 120, ["train"] * 6 + ["valid", "test"]),
        ("late", 20, ["valid"] * 4 + ["test"]),
        ("new", 10, ["test"]),
    ):
        for user in range(count):
            items = random.choice(np.arange(user % GROUPS, ITEMS, GROUPS), len(parts), replace=False)
            rows += [(f"{kind}{user}", item, part) for item, part in zip(items, parts, strict=True)]
    pd.DataFrame(rows, columns=["user", "item", "split"]).to_csv(root / "log.csv", index=False)
    pd.DataFrame({"item": listed}).to_csv(root / "items.csv", index=False)
    Vectors(list(map(str, range(ITEMS + 1))), vectors.astype(np.float32)).save(root / "text.npy")
    convert_table(root / "log.csv", root / "shop", items=root / "items.csv", features={"text": root / "text.npy"})
    return root / "shop"


def group_vectors():
    return np.eye(GROUPS)[np.arange(ITEMS + 1) % GROUPS] + np.random.default_rng(0).normal(0, 0.1, (ITEMS + 1, GROUPS))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("data"), group_vectors())


def best_sellers(recommender, top, pairs=None):
    counts = (recommender.run.train if pairs is None else pairs).getnnz(axis=0)[1:]
    return [recommender.item_ids[place] for place in np.argsort(-counts, kind="stable")[:top]]


@pytest.mark.parametrize("model", ["FREEDOM", "UGTPlus", "BPR", "EASE"])
def test_a_user_without_training_rows_is_folded_in_or_gets_popular_items(train, shop, model):
    result = train(model, shop, **QUICK)
    recommender, tested = Recommender(result.folder, as_tested=True), np.load(result.folder / "per_user.npz")
    lists = dict(zip(tested["user_id"], np.array(recommender.item_ids)[tested["top_items"]].tolist(), strict=True))
    own_group = [int(item) % GROUPS == user % GROUPS for user in range(20) for item in lists[f"late{user}"]]
    assert np.mean(own_group) > 0.9
    assert all(lists[f"new{user}"] == best_sellers(recommender, 5) for user in range(10))
    assert {user: [item for item, _ in items] for user, items in recommender.recommend_many(top=5)} == lists
    assert result.cold_users == {"valid": {"folded_in": 0, "popular": 20}, "test": {"folded_in": 20, "popular": 10}}

    served = Recommender(result.folder)
    ours, visitors = dict(served.recommend("new1")), dict(served.for_history(served.history("new1")))
    assert ours == pytest.approx(visitors, abs=1e-4)


def test_a_model_without_vectors_gives_such_users_popular_items(train, shop):
    result, popular = train("NCF", shop, **QUICK | {"epochs": 1}), Recommender(train("Pop", shop).folder)
    tested = np.load(result.folder / "per_user.npz")
    first_new = tested["top_items"][list(tested["user_id"]).index("new0")]
    assert [popular.item_ids[item] for item in first_new] == best_sellers(popular, 5)
    assert result.cold_users["test"] == {"folded_in": 0, "popular": 30}


def test_sampled_evaluation_folds_such_users_in_too(train):
    """Only late users are tested here, and chance is a quarter."""
    write_shop(Path(), group_vectors())
    tests = Path("shop/shop.test.inter").read_text().splitlines()
    Path("shop/shop.test.inter").write_text("\n".join(row for row in tests if not row.startswith(("old", "new"))))
    assert train("BPR", Path("shop").absolute(), eval_args={"mode": "uni19"}, **QUICK).test["recall@5"] > 0.65


def test_an_export_has_no_untrained_user_vector(train, shop):
    run = train("BPR", shop, **QUICK).folder
    recbole_mm.export(run, "vectors")
    users, items = (pd.read_parquet(f"vectors/{side}s.parquet") for side in ("user", "item"))
    scores = np.stack(items["vector"]) @ users.set_index("user_id")["vector"]["late1"]
    assert {int(item) % GROUPS for item in items["item_id"][np.argsort(-scores)[:5]]} == {1}


def test_an_item_without_training_rows_gives_no_list_in_a_model_without_content(train, shop):
    recommender, unsold = Recommender(train("BPR", shop, epochs=1).folder), str(ITEMS)
    assert [item for item, _ in recommender.for_history([unsold], 5)] == best_sellers(recommender, 5, recommender.seen)
    with pytest.raises(InputError, match="no training interaction"):
        recommender.similar(unsold)


def test_items_that_the_items_table_lacks_are_learned_from_but_offered_only_on_request(train, capsys):
    def offered(*flags):
        capsys.readouterr()
        assert main(["recommend", str(result.folder), "--top=99", *flags]) == 0
        return {int(row[2]) for row in list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:]}

    result = train("VBPR", write_shop(Path().absolute(), group_vectors(), listed=range(10, ITEMS)), epochs=1)
    assert result.counts["items"] == ITEMS
    assert offered("--all") == offered("--history=3") == offered("--similar=3") == set(range(10, ITEMS))
    assert offered("--all", "--include-unlisted") == set(range(ITEMS))
    assert offered("--all", "--candidates=3,11") == {3, 11}
    assert recbole_mm.export(result.folder, "vectors")["items"] == ITEMS - 10


@pytest.mark.parametrize("spoil", [lambda rows: rows * 1e-9, lambda rows: np.vstack([[1.7e9, 0, 0, 0], rows[1:]])])
def test_new_items_find_their_group_whatever_the_scale_of_the_features(train, spoil):
    vectors = spoil(group_vectors())
    recommender = Recommender(train("FREEDOM", write_shop(Path().absolute(), vectors), **QUICK).folder)
    new = [f"new item {group}" for group in range(GROUPS)]
    Path("new.csv").write_text("\n".join(["item", *new]))
    Vectors(new, vectors[GROUPS : 2 * GROUPS].astype(np.float32)).save(Path("new.npy"))
    recommender.add_items("new.csv", features={"text": "new.npy"})
    assert [recommender.recommend(f"old{user}", 1, candidates=new)[0].item_id for user in range(GROUPS)] == new


def test_lightgcn_recommends_without_validation(train):
    result = train("LightGCN", eval_step=0)
    recommender, tested = Recommender(result.folder, as_tested=True), np.load(result.folder / "per_user.npz")
    items = [item for item, _ in recommender.recommend(tested["user_id"][0], 20)]
    assert items == [recommender.item_ids[item] for item in tested["top_items"][0]]


def test_events_seconds_apart_keep_their_order():
    rows = "".join(f"u{user}\t{step}\t{1_700_000_000 + 20 * step}\n" for user in range(3) for step in range(11, 0, -1))
    Path("shop").mkdir()
    Path("shop/shop.inter").write_text("user_id:token\titem_id:token\ttimestamp:float\n" + rows)
    options = {"load_col": {"inter": ["user_id", "item_id", "timestamp"]}}
    part = MultiModalDataset(Settings("BPR", Path("shop").absolute(), options=options)).build()[0]
    columns = part.events.users.tolist(), part.events.items.tolist()
    events = [(user, int(part.item_ids[item - 1])) for user, item in zip(*columns, strict=True)]
    assert events == sorted(events)
