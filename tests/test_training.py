import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.data import create_dataset, data_preparation
from recbole.quick_start import run_recbole
from recbole.trainer import Trainer
from scipy import sparse

import recbole_mm
from recbole_mm import InputError
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint
from recbole_mm.training.trainer import MultiModalTrainer

METRICS = ["Recall", "NDCG", "Precision", "MRR", "MAP", "Hit", "GAUC", "ItemCoverage", "AveragePopularity", "GiniIndex"]


@pytest.mark.parametrize(
    "options",
    [
        {"metrics": METRICS},
        {"mask_at_test": "train"},
        {"repeatable": True},
        {"dataset": "demo", "topk": [3], "eval_batch_size": 30_000},  # enough items for the grouped top-k
    ],
)
def test_our_metrics_equal_those_of_the_stock_trainer(small_shop, options):
    options = {"epochs": 2, "metric_decimal_place": 10, "dataset": small_shop} | options
    config = Settings("UGT", options.pop("dataset"), options=options)
    train_data, *held_out = data_preparation(config, create_dataset(config))
    model = config.model_class(config, train_data.dataset).to(config["device"])
    ours, stock = MultiModalTrainer(config, model), Trainer(config, model)
    ours.fit(train_data, saved=False)
    stock.eval_collector.data_collect(train_data)
    for part in held_out:
        assert ours.evaluate(part, load_best_model=False) == stock.evaluate(part, load_best_model=False)


def test_hiding_validation_items_changes_only_the_test_figures(train):
    both, only_train = train(), train(mask_at_test="train")
    assert both.valid == only_train.valid
    assert both.test["ndcg@20"] > only_train.test["ndcg@20"]


def test_an_epoch_has_each_pair_once_with_a_negative_that_the_user_lacks(build):
    _, batches = build(train_batch_size=100)
    epochs = [list(batches), list(batches)]
    users, items, negatives = (torch.cat([batch[field] for batch in epochs[0]]).numpy() for field in batches.fields)
    pairs = batches.pairs.toarray()
    assert len(epochs[0]) == len(batches)
    assert (sparse.coo_matrix((np.ones(len(users)), (users, items)), pairs.shape) == pairs).all()
    assert not pairs[users, negatives].any()
    assert set(negatives) == set(items)
    assert not torch.equal(epochs[0][0]["user_id"], epochs[1][0]["user_id"])


@pytest.mark.parametrize(
    "options",
    [
        {"train_neg_sample_args": {"distribution": "popularity"}},
        {"train_neg_sample_args": {"dynamic": True, "candidate_num": 2}},
        {"train_neg_sample_args": {"sample_num": 2}},
        {"eval_args": {"mode": "uni30"}},
        {"learner": "rmsprop"},
        {"clip_grad_norm": {"max_norm": 1e-3}},
    ],
)
def test_recboles_training_options_take_effect(train, options):
    assert train(**options).history != train().history


def test_the_seed_decides_the_result_and_not_the_split(train, build):
    assert train(seed=1).history == train(seed=1).history != train(seed=2).history
    first, second, other_split = (
        build(**options)[1].pairs for options in ({"seed": 1}, {"seed": 2}, {"split_seed": 1})
    )
    assert not (first != second).nnz
    assert (first != other_split).nnz


def test_the_best_epoch_on_validation_is_the_one_tested(train):
    long = train(epochs=40, stopping_step=3, learning_rate=0.05)
    scores = [epoch["recall@20"] for epoch in long.history]
    assert long.best_epoch == np.argmax(scores) + 1 == len(scores) - 4
    assert long.test == train(epochs=long.best_epoch, learning_rate=0.05).test


def test_the_last_epoch_is_validated_whatever_the_eval_step(train):
    assert ["recall@20" in epoch for epoch in train(epochs=3, eval_step=2).history] == [False, True, True]
    assert train("Pop", epochs=9, eval_step=5).valid == train("Pop").valid


def test_the_run_folder_holds_what_the_manual_says(train, tmp_path):
    train(output_dir="run", seed=7)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    result = json.loads(Path("run/result.json").read_text())
    assert (result["model"], result["dataset"], result["seed"]) == ("UGT", "demo", 7)
    assert (result["counts"]["users"], result["counts"]["items"]) == (150, 90)
    assert [len(times) for times in result["seconds"].values()] == [2, 2]
    ids, per_user = json.loads(Path("run/ids.json").read_text()), np.load("run/per_user.npz")
    assert (len(ids["users"]), len(ids["items"])) == (150, 90)
    assert set(per_user["user_id"]) == set(ids["users"])
    assert {name: round(per_user[name].mean(), 4) for name in result["test"]} == result["test"]
    assert "epoch   2" in Path("run/log.txt").read_text()
    assert recbole_mm.train(config_files=["run/settings.yaml"]).test == result["test"]


def test_a_run_is_never_overwritten(train):
    train(output_dir="run")
    with pytest.raises(InputError, match="--resume=run"):
        train(output_dir="run")
    with pytest.raises(InputError, match=r"learning_rate=0\.003"):
        recbole_mm.resume("run", learning_rate=0.1)
    assert Path("run/result.json").exists()


def test_a_killed_run_resumes_to_the_result_of_an_unbroken_one(train, small_shop):
    options = {"epochs": 40, "stopping_step": 40, "use_gpu": False}
    command = [sys.executable, Path(__file__).parent.parent / "run_recbole_mm.py", f"--dataset={small_shop}"]
    command += ["--output_dir=run", *(f"--{name}={value}" for name, value in options.items())]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not Path("run/last.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 0 < checkpoint.load("run/last.pt")["start_epoch"] < 40
    resumed, unbroken = recbole_mm.resume("run"), train(**options)
    assert (resumed.history, resumed.test) == (unbroken.history, unbroken.test)


@pytest.mark.parametrize("model", ["UGT", "BPR"])
def test_a_finished_run_can_go_on_for_more_epochs(train, model):
    longer = recbole_mm.resume(train(model).folder, epochs=4)
    assert longer.history == train(model, epochs=4).history


def test_weights_are_refused_when_the_rows_of_the_dataset_have_moved(train, small_shop):
    from recbole.quick_start import load_data_and_model

    shutil.copytree(small_shop, "data/demo")
    run = train(dataset="data/demo").folder
    header, *rows = Path("data/demo/demo.inter").read_text().splitlines()
    Path("data/demo/demo.inter").write_text("\n".join([header, *reversed(rows)]))
    for load in (lambda: recbole_mm.resume(run), lambda: load_data_and_model(run / "best.pt")):
        with pytest.raises(InputError, match="changed"):
            load()


def test_loading_a_checkpoint_runs_no_code(train):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    run = train().folder
    torch.save({"state_dict": Trap()}, run / "last.pt")
    with pytest.raises(InputError, match=r"last\.pt"):
        recbole_mm.resume(run)
    assert not Path("sprung").exists()


def test_a_failed_save_leaves_the_old_checkpoint():
    checkpoint.save({"epoch": 1}, "state.pt")
    with pytest.raises(TypeError, match="epoch is a function"):
        checkpoint.save({"epoch": lambda: 2}, "state.pt")
    assert checkpoint.load("state.pt") == {"epoch": 1}
    assert [path.name for path in Path().iterdir()] == ["state.pt"]


@pytest.mark.parametrize("model", ["BPR", "LightGCN", "NeuMF", "Popular", "EASE", "ItemKNN", "MultiVAE", "RecVAE"])
def test_stock_models_get_recboles_own_result_on_our_items_and_split(train, small_shop, model):
    ours = train(model, epochs=1)
    shared = {"data_path": str(small_shop.parent), "epochs": 1, "use_gpu": False, "gpu_id": "", "show_progress": False}
    shared |= {
        name: Settings(model, small_shop)[name] for name in ("metrics", "topk", "valid_metric", "train_batch_size")
    }
    torch.manual_seed(0)
    assert run_recbole(model, "demo", config_dict=shared | {"learning_rate": 0.003})["test_result"] == ours.test
    assert ours.counts == train().counts


def test_a_context_aware_model_ranks_like_the_others(train):
    assert train("FM").test["recall@20"] > 0


@pytest.mark.parametrize(("model", "options"), [("RecVAE", {}), ("NCL", {"num_clusters": 3})])
def test_a_stock_model_with_a_trainer_of_its_own_keeps_a_history_and_resumes_exactly(train, model, options):
    whole, stopped = (train(model, epochs=epochs, use_gpu=False, **options) for epochs in (3, 1))
    assert len(whole.history) == 3
    assert recbole_mm.resume(stopped.folder, epochs=3).history == whole.history
