"""Requests: histories, exclusions, filters, popular items, similar items and files of lists. The data are synthetic."""

import csv
import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import recbole_mm
from dataset_converters.table import Layout, convert_table
from dataset_converters.vectors import Vectors
from recbole_mm import InputError, Query, Recommender, Request
from recbole_mm.blocks import fold_in
from recbole_mm.blocks.events import DAY, UserEvents
from recbole_mm.blocks.top_k import products
from recbole_mm.cli import main
from recbole_mm.runs.tensor_file import TensorFile, write_tensor_file
from recbole_mm.serving.filters import parse_where
from recbole_mm.training import checkpoint

START, N_ITEMS, N_USERS = 1_704_067_200, 48, 60
ITEMS = pd.DataFrame(
    {
        "item": [f"i{n}" for n in range(N_ITEMS)],
        "title": [f"hat number {n}" for n in range(N_ITEMS)],
        "maker": [["Acme Ltd", "Zenith", ""][n % 3] for n in range(N_ITEMS)],
        "colour": [["red", "Sky Blue"][n % 2] for n in range(N_ITEMS)],
        "tags": [["on sale|wool", "wool", "silk|on sale", ""][n % 4] for n in range(N_ITEMS)],
        "price": [np.nan if n == 7 else n + 0.99 for n in range(N_ITEMS)],
    }
).set_index("item")
FEATURES = np.random.default_rng(0).normal(size=(N_ITEMS, 12)).astype(np.float32)
OPTIONS = {
    "VBPR": {"threshold": {"rating": 3}},
    "ItemKNN": {},
    "BuyAgain": {},
    "UGTNext": {"embedding_size": 16, "ease_size": 8, "candidate_count": 10, "history_length": 6},
    "UniSRec": {"embedding_size": 16, "history_length": 6},
}
COMMON = {"epochs": 1, "topk": [2], "modalities": ["image"], "show_progress": False, "use_gpu": False}


def make_log():
    """Every fourth day a user takes the next item of a ring, and a staple. Each rates one more item badly."""
    rows = []
    for user in range(N_USERS):
        rows.append((f"u{user}", f"i{(user + 20) % 40}", START + user, 1))
        for step in range(8):
            time = START + (4 * step + user % 4) * DAY + user
            rows += [(f"u{user}", f"i{40 + user % 7}", time, 5), (f"u{user}", f"i{(user + step) % 40}", time + 1, 5)]
    rows += [(f"late{user}", "i47", START + 31 * DAY, 5) for user in range(30)]
    return pd.DataFrame(rows, columns=["user", "item", "time", "rating"])


LOG = make_log()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    LOG.to_csv(root / "log.csv", index=False)
    ITEMS.to_csv(root / "items.csv")
    Vectors(list(ITEMS.index), FEATURES).save(root / "x.npy")
    given = {"items": root / "items.csv", "features": {"image": root / "x.npy"}, "text": ["title", "maker"]}
    convert_table(root / "log.csv", root / "shop", layout=Layout(holdout="4d"), **given)
    return root / "shop"


@pytest.fixture(scope="module")
def run_of(shop, tmp_path_factory):
    """Each model is trained once, on a copy of the dataset that is then deleted."""
    root = tmp_path_factory.mktemp("runs")

    def run(model):
        if not (root / model).exists():
            data = shutil.copytree(shop, root / "shop")
            recbole_mm.train(model, data, output_dir=root / model, **options_of(model))
            shutil.rmtree(data)
        return root / model

    return run


def options_of(model):
    content_free = model in ("ItemKNN", "BuyAgain")
    return {name: value for name, value in COMMON.items() if name != "modalities" or not content_free} | OPTIONS[model]


@pytest.fixture(scope="module")
def served(run_of):
    return Recommender(run_of("VBPR"))


def ids(items):
    return [item for item, _ in items]


def scores_of(recommender, items):
    """A list's scores, and the numbers of its items."""
    return [score for _, score in items], [recommender.item_ids.index(item) + 1 for item in ids(items)]


def command(capsys, *words, status=0):
    capsys.readouterr()
    assert main(["recommend", *map(str, words)]) == status
    out, err = capsys.readouterr()
    return list(csv.reader(io.StringIO(out))), err


MIXED = [
    Request("u1"),
    Request("u1", ["i30", "i31", "gone"], top=3),
    Request("u2", ["i30"], include_seen=True, where={"colour": "red"}),
    Request("stranger", exclude=["i47", "lost"]),
    Request("stranger", ["i3", "i4", "i5"], candidates=["i4", "i6", "i9"]),
    Request(history=["gone"], top=100),
    Request("late3", ["i8"]),
    Request("u3", candidates=[]),
]


@pytest.mark.parametrize("model", OPTIONS)
def test_each_request_gets_the_list_that_it_would_get_alone(run_of, model):
    recommender = Recommender(run_of(model))
    with ThreadPoolExecutor(4) as threads:
        alone = [answer for [answer] in threads.map(recommender.answer, ([request] for request in MIXED))]
    late = "history" if model == "ItemKNN" else "user"  # without content, their only item says nothing
    assert [answer.source for answer in alone] == [*["user"] * 3, "popular", "history", "popular", late, "user"]
    assert [answer.unknown_items for answer in alone] == [[], ["gone"], [], ["lost"], [], ["gone"], [], []]
    assert [len(answer.items) for answer in alone] == [10, 3, 10, 10, 2, N_ITEMS, 10, 0]
    for together, single in zip(recommender.answer(MIXED * 33), alone * 33, strict=True):  # more than one block
        assert (ids(together.items), together[1:]) == (ids(single.items), single[1:])
        assert dict(together.items) == pytest.approx(dict(single.items), abs=1e-4)
    assert recommender.recommend("u1", 3, history=["i30", "i31", "gone"]) == alone[1].items
    assert recommender.answer([]) == []


def test_new_events_move_a_users_vector_as_they_move_the_fold_in(served):
    users, items, train = served.run.scorer.users, served.run.scorer.items, served.run.train.toarray()
    active = train.any(1)
    means = train[active] @ items / train[active].sum(1, keepdims=True)
    centred = (means - means.mean(0)).astype(np.float64)
    ridge = 1e-3 * (means**2).sum(0).mean() * np.eye(items.shape[1])
    slopes = np.linalg.solve(centred.T @ centred + ridge, centred.T @ users[active])
    row, new = served.user_ids.index("u1") + 1, [served.item_ids.index(item) + 1 for item in ("i30", "i31")]
    old = np.flatnonzero(train[row])
    vector = users[row] + (items[[*old, *new]].mean(0) - items[old].mean(0)) @ slopes
    scores, numbers = scores_of(served, served.recommend("u1", history=["i30", "i31"]))
    assert scores == pytest.approx(items[numbers] @ vector, abs=1e-4)
    assert scores != pytest.approx(items[numbers] @ users[row], abs=1e-3)


def test_maps_fitted_in_blocks_equal_those_fitted_at_once(served, monkeypatch):
    monkeypatch.setattr(fold_in, "_USERS_AT_ONCE", 7)
    run = served.run
    spread, stored = fold_in.user_spread(run.scorer, run.train), run.served("user_spread", as_tested=False)
    assert spread @ spread.T == pytest.approx(stored @ stored.T, abs=1e-6)
    fitted = fold_in.FoldIn(run.scorer, run.train).to_user
    assert fitted == pytest.approx(run.served("fold_in", as_tested=False), abs=1e-6)


def test_new_events_add_their_similarities(run_of):
    recommender = Recommender(run_of("ItemKNN"))
    before, added = dict(recommender.recommend("u1", 99)), dict(recommender.similar("i30", 99))
    after = dict(recommender.recommend("u1", 99, history=["i30"]))
    assert after == pytest.approx({item: before[item] + added[item] for item in before.keys() - {"i30"}}, abs=1e-5)
    assert any(added[item] for item in after)


@pytest.mark.parametrize("model", ["UGTNext", "UniSRec"])
def test_a_network_reads_the_stored_events_and_then_the_new_ones(run_of, build, shop, model):
    recommender, (network, batches) = Recommender(run_of(model)), build(model, shop, **options_of(model))
    network.load_state_dict(checkpoint.load(run_of(model) / "best.pt")["state_dict"])
    events = LOG[LOG["user"] == "u1"].sort_values("time", kind="stable")
    numbers = [batches.dataset.item_ids.index(item) + 1 for item in [*events["item"], "i30", "i31"]]
    times = np.array([*events["time"], *[LOG["time"].max()] * 2], float)
    query = Query(torch.tensor([0]), torch.tensor([numbers[-6:]]), torch.tensor(times[None, -6:]))
    with torch.no_grad():
        vector = network.eval().query_vectors(query, network.item_vectors()).numpy()
    scorer = replace(recommender.scorer, users=vector, popularity=None)
    if model == "UGTNext":
        timeline = scorer.timeline._make([np.array([0, len(numbers)]), np.array(numbers), times / DAY])
        scorer = replace(scorer, timeline=timeline)
    scores, listed = scores_of(recommender, recommender.recommend("u1", history=["i30", "i31"]))
    assert scores == pytest.approx(scorer.scores(np.array([0]))[0, listed], abs=1e-4)


@pytest.mark.parametrize("model", OPTIONS)
def test_a_run_without_the_added_arrays_still_follows_new_events(run_of, model):
    earlier = shutil.copytree(run_of(model), "earlier")
    added = {"events", "fold_in", "user_spread", "trend"}
    stored = TensorFile(run_of(model) / "scores.safetensors")
    kept = {name: stored[name] for name in stored if not added & set(name.split("/"))}
    write_tensor_file(Path(earlier, "scores.safetensors"), kept)
    old, new = Recommender(earlier), Recommender(run_of(model))
    assert old.recommend("u1") == new.recommend("u1")
    assert old.similar("i3") == new.similar("i3")
    before, after = (dict(old.recommend("u1", 99, history=history, include_seen=True)) for history in ([], ["i30"]))
    assert after != pytest.approx(before, abs=1e-4)
    if model in ("VBPR", "ItemKNN"):
        assert after == dict(new.recommend("u1", 99, history=["i30"], include_seen=True))


def test_buy_again_counts_a_new_event_as_one_more_day(run_of):
    recommender = Recommender(run_of("BuyAgain"))
    assert ids(recommender.recommend("u1", 3, include_seen=True)) == ["i41", "i8", "i7"]
    assert ids(recommender.recommend("u1", 4, history=["i2", "i30"], include_seen=True)) == ["i41", "i2", "i30", "i8"]


def test_events_are_cut_continued_and_ranked_as_a_loop_would():
    random = np.random.default_rng(0)
    users = [sorted(zip(random.random(n) * 4, random.integers(1, 5, n), strict=True)) for n in (0, 9, 1, 0, 14)]
    times, items = map(np.array, zip(*(event for own in users for event in own), strict=True))
    events = UserEvents(np.cumsum([0, *map(len, users)]), items, times)

    def listed(events):
        return [list(zip(events.times[events.users == u], events.items[events.users == u], strict=True)) for u in rows]

    rows = range(5)
    assert listed(events.latest(3)) == [own[-3:] for own in users]
    firsts = [{(time // 1, item): (time, item) for time, item in own[::-1]}.values() for own in users]
    assert listed(events.once_per(1)) == list(map(sorted, firsts))
    for own, places in zip(users, events.repeat_places(1, 5).toarray(), strict=True):
        had = {item: [time for time, other in own if other == item] for _, item in own}
        keys = {item: (len({time // 1 for time in times}), times[-1] // 1) for item, times in had.items()}
        order = sorted(set(keys.values()))
        assert places.tolist() == [order.index(keys[item]) + 1 if item in had else 0 for item in range(5)]
    rows, new = range(3), [np.array([2, 1]), np.array([], int), np.array([3])]
    expected = [[*users[4], (9, 2), (9, 1)], users[1], [(9, 3)]]
    assert listed(events.continued(np.array([4, 1, 0]), new, 9)) == expected


def test_include_seen_keeps_out_badly_rated_and_excluded_items(served):
    everything, own = set(ITEMS.index), set(LOG.loc[LOG["user"] == "u1", "item"])
    assert set(ids(served.recommend("u1", 99, history=["i30"]))) == everything - own - {"i30"}
    with_seen = served.recommend("u1", 99, history=["i30", "i21"], include_seen=True, exclude=["i2"])
    assert set(ids(with_seen)) == everything - {"i21", "i2"}
    assert ids(served.recommend("u1", candidates=["i30", "i31"], exclude="i30")) == ["i31"]


def test_an_unknown_user_gets_what_is_popular_in_all_the_data(served, caplog):
    counts = LOG[LOG["rating"] >= 3].groupby("item")["user"].nunique()
    lists = dict(served.recommend_many(["u1", "stranger"], 99, exclude=["gone"]))
    assert counts[ids(lists["stranger"])].tolist() == sorted(counts, reverse=True)
    assert lists["stranger"][0].item_id == "i47"  # which only the test has
    assert caplog.messages == ["Skipped unknown items: 'gone'.", "Unknown users get popular items: 'stranger'."]
    red = [item for item in ids(lists["stranger"]) if ITEMS.at[item, "colour"] == "red"]
    assert ids(served.recommend("stranger", 3, where={"colour": "red"}, exclude=red[:1])) == red[1:4]


@pytest.mark.parametrize("model", ["UGTNext", "UniSRec", "BuyAgain"])
def test_a_model_that_reads_histories_gives_an_unknown_user_the_trend(run_of, model):
    items = ids(Recommender(run_of(model)).recommend("stranger", 8))
    assert set(items) == {f"i{number}" for number in range(40, 48)}
    assert model != "UniSRec" or items.index("i40") < items.index("i46")


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"colour": "sky blue"}, "colour == 'Sky Blue'"),
        ({"colour": ["red", "green"], "maker": "Acme Ltd"}, "colour == 'red' and maker == 'Acme Ltd'"),
        ({"tags": "on sale"}, "tags.str.contains('on sale')"),
        ({"tags": ["silk", "wool"]}, "tags != ''"),
        ({"colour": "zzz"}, "colour == 'zzz'"),
        ({"colour": []}, "colour == 'zzz'"),
        ({"price": {"max": 9.99}}, "price <= 9.99"),
        ({"price": [3.99, "5.99", {"min": 40}]}, "price in (3.99, 5.99) or price >= 40"),
        (parse_where(["price>2.99", "price < 9.99", "price<=30"]), "2.99 < price < 9.99"),
        (parse_where(["maker=Zenith", "maker=Acme Ltd", "price>=44.99"]), "maker != '' and price >= 44.99"),
    ],
)
def test_a_filter_keeps_the_items_that_pandas_finds(served, where, query):
    matching = set(ITEMS.query(query, engine="python").index)
    assert served.recommend("u1", 99, where=where) == [one for one in served.recommend("u1", 99) if one[0] in matching]
    assert set(ids(served.similar("i0", 99, where=where))) == matching - {"i0"}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Request(top=0), "at least 1"),
        (Request(where={"color": "red"}), "Did you mean 'colour'"),
        (Request(where={"title": "hat"}), "They have: colour, tags, price, maker"),
        (Request(where={"price": "cheap"}), "needs a number"),
        (Request(where={"price": {"below": 3}}), "min, max or both"),
        (Request(where={"colour": {"max": 3}}), "takes no range"),
        (Request(where={"colour": None}), "takes a text"),
    ],
)
def test_check_refuses_what_answer_refuses(served, bad, message):
    for call in (served.check, lambda request: served.answer([Request("u1"), request])):
        with pytest.raises(InputError, match=message):
            call(bad)


@pytest.mark.parametrize("run", ["format-1/served", "format-2/run"])
def test_an_earlier_run_says_why_it_cannot_filter(run):
    recommender = Recommender(Path(__file__).parent / run)
    recommender.prepare()
    assert recommender.fields == []
    with pytest.raises(InputError, match="stored without the item fields"):
        recommender.recommend(recommender.user_ids[0], where={"brand": "Acme"})


@pytest.mark.parametrize("model", ["VBPR", "UGTNext"])
def test_items_added_from_dataframes_are_ranked_and_filtered(run_of, model):
    recommender, features = Recommender(run_of(model)), {"image": "new.npy"}
    Vectors(["a", "7", "c"], FEATURES[:3]).save(Path("new.npy"))
    first = pd.DataFrame({"item": ["a", 7], "Price": [0.5, None], "tags": [["on sale", "felt"], "felt, silk"]})
    assert recommender.add_items(first, features=features) == ["a", "7"]
    recommender.add_items(pd.DataFrame({"maker": ["New, Inc"]}, pd.Index(["c"], name="item")), features=features)

    def found(**where):
        return set(ids(recommender.recommend("u1", 99, history=["a"], include_seen=True, where=where)))

    assert found(price={"max": 1}) == {"i0", "a"}
    assert found(tags="felt") == {"a", "7"}
    assert found(maker="New, Inc") == {"c"}
    with pytest.raises(InputError, match=r"the DataFrame, line 1.*in the catalogue already"):
        recommender.add_items(first, features=features)
    with pytest.raises(InputError, match="is empty"):
        recommender.add_items(first[:0])


def test_similar_items_rank_by_the_correlation_of_their_scores(served, caplog):
    scorer = served.run.scorer
    correlations = np.corrcoef(scorer.items @ scorer.users[served.run.train.getnnz(axis=1) > 0].T)
    lists = dict(served.similar_many(top=5))
    assert list(lists) == served.item_ids
    for number, (item, items) in enumerate(lists.items(), 1):
        scores, numbers = scores_of(served, items)
        assert numbers == [other for other in np.argsort(-correlations[number]) if other not in (0, number)][:5]
        assert scores == pytest.approx(correlations[number, numbers], abs=1e-4)
        assert ids(served.similar(item, 5)) == ids(items)
    assert list(dict(served.similar_many(["i3", "gone", "i1"]))) == ["i3", "i1"]
    assert caplog.messages == ["Skipped unknown items: 'gone'."]
    with pytest.raises(InputError, match="no item 'gone'"):
        served.similar("gone")


def test_prepare_and_requests_need_neither_torch_nor_pandas(run_of, python):
    python(f"""
import sys
from recbole_mm import Recommender, Request

for run, history in ({str(run_of("VBPR"))!r}, ["i30"]), ({str(run_of("UGTNext"))!r}, []):
    recommender = Recommender(run)
    recommender.prepare()
    answers = recommender.answer([Request("u1", history, where={{"colour": "red"}}), Request()])
    assert all(answer.items for answer in answers) and recommender.similar("i1")
assert not {{"torch", "recbole", "pandas"}} & set(sys.modules)
""")


def test_the_command_gives_the_lists_of_python_and_reports_unknown_ids(served, run_of, capsys):
    flags = ["--history=i30,gone", "--exclude=i2", "--where=colour=red", "--where=price<=20", "--include-seen"]
    rows, err = command(capsys, run_of("VBPR"), "--user=u1,stranger", *flags, "--html=a.html")
    asked = {"history": ["i30"], "exclude": ["i2"], "where": {"colour": "red", "price": {"max": 20}}}
    for user in ("u1", "stranger"):
        expected = ids(served.recommend(user, include_seen=True, **asked))
        assert [row[2] for row in rows if row[0] == user] == expected
        assert len(expected) == 9
    assert err == "Skipped unknown items: 'gone'.\nUnknown users get a list from the history alone: 'stranger'.\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Say whose lists"),
        (["--all", "--where=colour"], "is no filter"),
        (["--all", "--where=price=3", "--where=price<4"], "both a value and a bound"),
        (["--all", "--history=i1"], "--history has no effect"),
        (["--similar-all", "--include-seen"], "--include-seen has no effect"),
        (["--user=u1", "--history=i1", "--as-tested"], "--as-tested has no effect"),
        (["--all", "--out=lists.txt"], "ends in .parquet or .csv"),
    ],
)
def test_a_bad_command_is_refused_in_one_line(run_of, capsys, words, message):
    rows, err = command(capsys, run_of("VBPR"), *words, status=2)
    assert (rows, err.count("\n")) == ([], 1)
    assert message in err


@pytest.mark.parametrize("whom", ["--all", "--similar-all"])
def test_files_of_lists_hold_what_is_printed(run_of, capsys, monkeypatch, whom):
    monkeypatch.setattr("recbole_mm.serving.list_files._ROWS_AT_ONCE", 100)
    (header, *rows), before = command(capsys, run_of("VBPR"), whom)[0], pd.Timestamp.now("UTC")
    for name in ["out/lists.csv", "out/lists.parquet"] * 2:
        assert command(capsys, run_of("VBPR"), whom, "--out", name) == ([], "")
    assert list(csv.reader(io.StringIO(Path("out/lists.csv").read_text()))) == [header, *rows]
    table = pd.read_parquet("out/lists.parquet")
    assert list(table) == [*header, "run", "created_at"]
    assert table[header[:3]].astype(str).to_numpy().tolist() == [row[:3] for row in rows]
    assert table["score"].tolist() == pytest.approx([float(row[3]) for row in rows], rel=1e-5)
    [(run, time)] = set(zip(table["run"], table["created_at"], strict=True))
    assert run == "VBPR"
    assert before <= time <= pd.Timestamp.now("UTC")


@pytest.mark.parametrize("name", ["lists.csv", "lists.parquet"])
def test_a_failure_or_a_foreign_file_leaves_the_file_as_it_was(served, files_of, name):
    def interrupted():
        yield from served.recommend_many()
        raise KeyboardInterrupt

    recbole_mm.write_lists(served, served.recommend_many(["u1"]), name)
    before = files_of(".")
    with pytest.raises(KeyboardInterrupt):
        recbole_mm.write_lists(served, interrupted(), name)
    assert files_of(".") == before
    for write in (ITEMS.to_csv, ITEMS.to_parquet):
        write(name)
        with pytest.raises(InputError, match="not a file of lists"):
            recbole_mm.write_lists(served, [], name)


@pytest.mark.parametrize("rows", [1, 5, 70])
def test_a_product_in_pieces_equals_the_whole(rows):
    few, many = (np.random.default_rng(count).normal(size=(count, 3)) for count in (rows, 2500))
    assert np.allclose(products(few, many), few @ many.T)
