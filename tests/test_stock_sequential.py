"""RecBole's sequential models under our commands. All data are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.dataset import SequentialDataset
from recbole.data.interaction import Interaction

import recbole_mm
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.tables.splits import leave_one_out
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.runs.arrays import open_arrays
from recbole_mm.runs.folder import RunFolder
from recbole_mm.settings import Settings
from recbole_mm.training.assembly import loaders
from recbole_mm.training.sequential import SequentialTrainer

N_ITEMS, COLUMNS = 30, ["user_id", "item_id", "timestamp"]
SMALL = {"MAX_ITEM_LIST_LENGTH": 5, "topk": [1, 5], "valid_metric": "Recall@1", "train_batch_size": 128}
FEATURES = {"selected_features": ["kind"], "load_col": {"inter": COLUMNS, "item": ["item_id", "kind"]}}


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Each user takes the items in a ring. `late` begins in validation, and `new` in the test."""
    rows = [(f"u{user}", str((user + step) % N_ITEMS), 1.7e9 + step) for user in range(60) for step in range(6)]
    events, _ = leave_one_out(pd.DataFrame(rows, columns=COLUMNS).sample(frac=1, random_state=0))
    more = [("late", "7", 1.8e9, "valid"), ("late", "8", 1.9e9, "test"), ("new", "3", 1.9e9, "test")]
    events = pd.concat([events, pd.DataFrame(more, columns=events.columns)], ignore_index=True)
    items = pd.DataFrame({"kind": list("abc") * 10}, list(map(str, range(N_ITEMS))))
    folder = tmp_path_factory.mktemp("data") / "walks"
    write_folder(RawDataset("synthetic: walks", events, items), folder)
    return folder


def lists_of(result):
    with open_arrays(RunFolder(result.folder).per_user) as arrays:
        return dict(zip(arrays["user_id"].tolist(), arrays["top_items"].tolist(), strict=True))


def test_gru4rec_recovers_a_planted_order_in_a_table_with_popular(walks):
    entries = ["GRU4Rec epochs=12 learning_rate=0.02 label=GRU4Rec", "Popular"]
    comparison = recbole_mm.compare(entries, walks, output_dir="out", **SMALL)
    recall = {(score.test, score.label): score.mean for score in comparison.scores if score.metric == "recall@1"}
    assert recall["test", "GRU4Rec"] > 0.9 > 0.2 > recall["test", "Popular"]
    assert recall["known_users", "GRU4Rec"] > 0.9
    (result,) = comparison.runs["walks"]["GRU4Rec"]
    run, lists = recbole_mm.Recommender(comparison.runs["walks"]["Popular"][0].folder).run, lists_of(result)
    assert result.cold_users["test"] == {"folded_in": 1, "popular": 1}
    assert run.item_ids[lists["late"][0]] == "8"
    assert lists["new"] == np.argsort(-run.train.getnnz(axis=0)[1:], kind="stable")[:5].tolist()
    seen = (run.train + run.valid).tolil().rows
    assert not any(item + 1 in seen[run.user_ids.index(user) + 1] for user, items in lists.items() for item in items)


def test_examples_and_queries_are_those_of_recboles_own_dataset():
    """Users have four events or more. Of three, RecBole trains on the second, and we validate on it."""
    random = np.random.default_rng(0)
    rows = [(f"u{user}", f"i{item}") for user in range(20) for item in random.permutation(25)[: random.integers(4, 12)]]
    log = pd.DataFrame(rows, columns=["user_id:token", "item_id:token"]).sample(frac=1, random_state=0)
    log["timestamp:float"] = random.integers(1, 15, len(log))  # with ties
    Path("data/log").mkdir(parents=True)
    log.to_csv("data/log/log.inter", sep="\t", index=False)
    shared = {"data_path": "data", "MAX_ITEM_LIST_LENGTH": 4, "load_col": {"inter": COLUMNS}, "use_gpu": False}
    stock_config = Config("SASRec", "log", config_dict=shared | {"train_neg_sample_args": None})
    stock = create_dataset(stock_config)
    assert type(stock) is SequentialDataset
    assert stock_config["repeatable"]

    split = {"eval_args": {"order": "TO", "split": {"LS": "valid_and_test"}}}
    config = Settings("SASRec", "log", options=shared | split)
    batches, *rankings = loaders(config, MultiModalDataset(config))
    trainer, ours = SequentialTrainer(config, config.model_class(config, batches.dataset)), [batches.dataset.inter_feat]
    for part in (ranking.dataset for ranking in rankings):
        trainer._turn_to(part)
        ours.append(trainer.queries(Interaction({name: part.inter_feat[name] for name in COLUMNS[:2]})))

    def spelt(rows, dataset):
        fields = [dataset.id2token("user_id", rows["user_id"]), rows["item_length"]]
        fields += [dataset.id2token("item_id", rows[name]) for name in ("item_id", "item_id_list")]
        return sorted(zip(*(field.tolist() for field in fields), strict=True))

    for own, theirs in zip(ours, stock.build(), strict=True):
        assert spelt(own, batches.dataset) == spelt(theirs.inter_feat, stock)


@pytest.mark.parametrize(("model", "options"), [("BERT4Rec", {}), ("DIEN", {}), ("GRU4RecF", FEATURES)])
def test_a_resumed_run_equals_one_that_never_stopped(train, walks, model, options):
    whole = train(model, walks, output_dir="whole", **SMALL, **options)
    resumed = recbole_mm.resume(train(model, walks, output_dir="cut", epochs=1, **SMALL, **options).folder, epochs=2)
    assert (resumed.history, lists_of(resumed)) == (whole.history, lists_of(whole))


def test_a_search_may_change_the_loss_and_the_length(walks):
    space = {"loss_type": ["CE", "BPR"], "MAX_ITEM_LIST_LENGTH": [1, 3]}
    tuning = recbole_mm.tune("GRU4Rec", walks, params_file=space, output_dir="out", epochs=1)
    assert len({str(trial.valid) for trial in tuning.search.trials if not trial.error}) == 4


def test_sampled_evaluation_gives_shan_its_transform(train, walks):
    assert train("SHAN", walks, epochs=1, eval_args={"mode": "uni4"}, **SMALL).test["recall@5"] == 1


@pytest.mark.parametrize(("loss", "fields"), [("CE", set()), ("BPR", {"neg_item_id"})])
def test_negatives_are_drawn_only_for_a_loss_that_reads_them(build, walks, loss, fields):
    batch = next(iter(build("SASRec", walks, loss_type=loss)[1]))
    assert set(batch.columns) == {"user_id", "item_id", "item_id_list", "item_length", *fields}
    assert torch.equal(batch["item_length"], batch["item_id_list"].count_nonzero(dim=1))


def test_their_runs_refuse_to_recommend(train, stopped_run, walks):
    # HGN's tables have the names of BPR's, and CORE cannot be built without the lists.
    for run in (train("HGN", walks, epochs=1, **SMALL).folder, stopped_run("CORE", walks, epochs=1, **SMALL)):
        with pytest.raises(InputError, match="cannot recommend"):
            recbole_mm.Recommender(run)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("KSR", {}, "knowledge graph"),
        ("S3Rec", {}, "pre-training"),
        ("SASRecF", {}, "selected_features"),
        ("SASRec", {"transform": "crop_itemseq"}, "transform would have no effect"),
        ("SASRec", {"train_neg_sample_args": {"sample_num": 3}}, "does not read the sampled negatives"),
        ("FPMC", {"train_neg_sample_args": None}, "must draw some"),
        ("CORE", {"loss_type": "BPR"}, "Choose one of: CE"),
        ("SASRec", {"MAX_ITEM_LIST_LENGTH": 0}, "at least 1"),
        ("BERT4Rec", {"MAX_ITEM_LIST_LENGTH": 4}, "mask no item"),
        ("DIN", {"eval_args": {"mode": "labeled"}}, "cannot predict labels"),
        ("FOSSIL", {"MAX_ITEM_LIST_LENGTH": 2}, "cannot build FOSSIL"),
        ("SASRecCPR", {}, "cannot train SASRecCPR"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(train, walks, model, options, message):
    with pytest.raises(InputError, match=message):
        train(model, walks, **options)
