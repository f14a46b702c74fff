"""Evaluation as time passes, the shop's baselines and UGTNext. All data are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.quick_start import run_recbole
from torch.testing import assert_close

import recbole_mm
from dataset_converters.table import Layout, convert_table
from dataset_converters.vectors import Vectors
from recbole_mm.blocks import sequences
from recbole_mm.blocks.histories import Query
from recbole_mm.models.ugtnext.network import TimedAttention

START, DAY, N_ITEMS = 1_704_067_200, 86_400, 60
SMALL = {"topk": [2], "embedding_size": 16, "ease_size": 8, "candidate_count": 40, "eval_step": 2, "use_gpu": False}


def walks():
    """Every fourth day a user takes the next item of a ring, and their own staple again."""
    random, rows = np.random.default_rng(0), []
    for user in range(150):
        first, staple = random.integers(N_ITEMS), f"staple{user % 20}"
        for step, day in enumerate(range(random.integers(4), 32, 4)):
            time = START + day * DAY + user
            rows += [(f"u{user}", staple, time), (f"u{user}", str((first + step) % N_ITEMS), time + 1)]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def converted(log, folder, **layout):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    ids = [*map(str, range(N_ITEMS)), *(f"staple{number}" for number in range(20)), "late"]
    log.to_csv(folder / "log.csv", index=False)
    pd.DataFrame({"item": ids}).to_csv(folder / "items.csv", index=False)
    Vectors(ids, np.random.default_rng(1).normal(size=(len(ids), 24))).save(folder / "x.npy")
    given = {"items": folder / "items.csv", "features": {"image": folder / "x.npy"}}
    convert_table(folder / "log.csv", folder / "shop", layout=Layout(**layout or {"holdout": "4d"}), **given)
    return folder / "shop"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    late = [("newcomer", "5", START + 31 * DAY), ("u1", "late", START + 31 * DAY)]
    return converted(pd.concat([walks(), pd.DataFrame(late, columns=walks().columns)]), tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def result(shop):
    return recbole_mm.train("UGTNext", shop, epochs=4, output_dir=shop.parent / "run", show_progress=False, **SMALL)


def test_ugtnext_finds_the_next_item_and_the_repeat(result):
    assert result.breakdown["known_users"]["recall@2"] > 0.9
    assert result.breakdown["with_repeats"]["recall@2"] > 0.9
    assert result.breakdown_users == {"known_users": 150, "with_repeats": 150, "new_users": 1, "new_items": 1}


def test_a_user_without_a_history_gets_the_trend(result):
    items = recbole_mm.Recommender(result.folder, as_tested=True).recommend("newcomer", 10)
    assert all(item.startswith("staple") for item, _ in items)


def test_its_lists_follow_the_latest_event(result):
    served, tested = recbole_mm.Recommender(result.folder), recbole_mm.Recommender(result.folder, as_tested=True)
    last = int(walks().query("user == 'u7'")["item"].iloc[-1])
    assert tested.recommend("u7", 1)[0].item_id == str(last)
    assert served.recommend("u7", 1)[0].item_id == str((last + 1) % N_ITEMS)
    assert served.for_history(["28", "29", "30", "8", "9", "10"], 1)[0].item_id == "11"
    assert served.for_history(["8", "9", "10", "28", "29", "30"], 1)[0].item_id == "31"
    with pytest.raises(recbole_mm.InputError, match="recommend --all"):
        recbole_mm.export(served, "vectors")


def test_its_known_users_are_served_without_torch(result, python):
    code = f"import sys, recbole_mm; print(len(recbole_mm.Recommender({str(result.folder)!r}).recommend('u7')))"
    assert python(f"{code}; print('torch' in sys.modules)").split() == ["10", "False"]


@pytest.mark.parametrize("model", ["UGTNext", "Trending", "BuyAgain"])
@pytest.mark.parametrize("layout", [{"holdout": "4d"}, {"split": "leave-one-out"}])
def test_changing_later_events_changes_no_earlier_score(train, model, layout):
    log = walks() if "holdout" in layout else walks().query("item.str.isdigit()")
    later = log["time"] >= START + 28 * DAY if "holdout" in layout else ~log.duplicated("user", keep="last")
    changed = log.copy()
    changed.loc[later, "item"] = np.random.default_rng(0).permutation(log.loc[later, "item"])
    changed.loc[later, "time"] += 3600
    if "holdout" in layout:
        changed = changed.drop(changed.index[later][::2])
    options, found = SMALL if model == "UGTNext" else {"topk": [2]}, []
    for name, events in (("first", log), ("second", changed)):
        run = train(model, converted(events, name, **layout), **options)
        tested = recbole_mm.Recommender(run.folder, as_tested=True)
        found.append((run.history, {user: dict(items) for user, items in tested.recommend_many(top=100)}, run.test))
    assert found[0][:2] == found[1][:2]
    assert found[0][2] != found[1][2]


def test_trending_and_buy_again_rank_as_they_say(train):
    days = {"0": [1, 2, 3], "1": [4], "2": [5]}  # of user a; the others have 3 long ago, and 4 and 5 lately
    rows = [("a", item, day) for item, each in days.items() for day in each] + [("a", "0", 1.1), ("a", "1", 4.1)]
    rows += [(user, "3", 1) for user in "bcde"] + [(user, "4", 18) for user in "bc"] + [("b", "5", 19)] * 3
    rows += [("a", "0", 21), ("a", "2", 21), ("a", "4", 21), ("c", "5", 20), ("d", "4", 20)]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    shop = converted(log.assign(time=START + DAY * log["time"]), "data", holdout="1d")
    trending, again = (train(model, shop, topk=[2]) for model in ("Trending", "BuyAgain"))
    assert [item for item, _ in recbole_mm.Recommender(again.folder, as_tested=True).recommend("a", 3)] == [
        "4",
        "5",
        "3",
    ]
    assert trending.test == again.test
    assert [run.breakdown["with_repeats"]["precision@2"] for run in (trending, again)] == [0.5, 1]


def test_a_comparison_has_a_table_for_each_view(shop):
    comparison = recbole_mm.compare(["BuyAgain", "EASE"], shop, output_dir="table", topk=[2], show_progress=False)
    scores = {(score.test, score.label): score for score in comparison.scores if score.metric == "recall@2"}
    assert scores["with_repeats", "BuyAgain"].mean == pytest.approx(0.5, abs=0.01)
    assert scores["with_repeats", "EASE"].p_value is not None
    assert "shop: known users, all their items, repeats included" in Path("table/results.md").read_text()


def test_one_causal_pass_equals_a_pass_for_each_prefix():
    torch.manual_seed(0)
    network, table = TimedAttention(8, 2, 2, 12, 0.5).eval(), torch.randn(30, 8)
    torch.nn.init.normal_(network.gap_bias)
    real = torch.arange(12) >= torch.tensor([0, 3, 9, 11, 12])[:, None]
    items, times = torch.randint(1, 30, (5, 12)) * real, (9e5 * torch.rand(5, 12)).cumsum(1).double() * real
    last = torch.arange(1, 6)
    states, targets, rows = sequences.next_items(network, Query(last, items, times), last, table.__getitem__)
    for row in range(5):
        own, when = items[row, real[row]][None], times[row, real[row]][None]
        assert targets[rows == row].tolist() == [*own[0].tolist(), row + 1][1:]
        for end, state in enumerate(states[rows == row], 1):
            assert_close(state, network(table[own[:, :end]], Query(last, own[:, :end], when[:, :end]))[0, -1])


def test_a_query_with_a_users_events_gets_that_users_scores(build, shop):
    model, _ = build("UGTNext", shop, **SMALL)
    query = model.train_events.query(torch.arange(1, 9), 50)
    assert_close(model.score_query(query._replace(users=query.users * 0)), model.as_scorer().scores(np.arange(1, 9)))


def test_ugtnext_needs_no_content_and_ranks_cold_items_if_it_has_some(train, shop):
    assert train("UGTNext", shop, modalities="none", **SMALL).breakdown["with_repeats"]["recall@2"] > 0.8
    assert train("UGTNext", shop, cold_share=0.2, **SMALL).cold.keys() == {"cold", "mixed"}


def test_trending_needs_dates_and_our_trainer(train, shop):
    with pytest.raises(recbole_mm.InputError, match="needs the dates"):
        train("Trending")
    with pytest.raises(recbole_mm.InputError, match="own commands"):
        run_recbole("Trending", "shop", config_dict={"data_path": str(shop.parent)})
