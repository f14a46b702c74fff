"""Each of RecBole's options takes effect or is refused."""

import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import recbole
import torch
from recbole.utils import argument_list

import recbole_mm
from dataset_converters.files import read_yaml, write_yaml
from recbole_mm import InputError, Recommender, registry
from recbole_mm.cli import main
from recbole_mm.models.vbpr import VBPR
from recbole_mm.settings import Settings
from recbole_mm.training.trainer import MultiModalTrainer

PROPERTIES = Path(recbole.__file__).parent / "properties"
OPTIONS = {
    *read_yaml(PROPERTIES / "overall.yaml"),
    *read_yaml(PROPERTIES / "dataset" / "sample.yaml"),
    *(name for group, names in vars(argument_list).items() if group.endswith("_arguments") for name in names),
}
COLUMNS = {"inter": ["user_id", "item_id", "rating", "timestamp", "buyer", "product", "day", "liked"]}
BASE = {"epochs": 2, "show_progress": False, "topk": [5], "train_batch_size": 128, "load_col": COLUMNS}
BASE |= {"vector_files": {"text": "shop.text"}}
# A value that is not the default, and the settings beside which it is tried.
PROBES = {
    "seed": 1,
    "shuffle": False,
    "epochs": 3,
    "train_batch_size": 50,
    "learner": "sgd",
    "learning_rate": 0.1,
    "train_neg_sample_args": {"sample_num": 2},
    "eval_step": 2,
    "stopping_step": (0, {"epochs": 3, "learning_rate": 0}),
    "clip_grad_norm": {"max_norm": 1e-9},
    "weight_decay": 1.0,
    "loss_decimal_place": 2,
    "enable_amp": True,
    "eval_args": {"split": {"RS": [0.6, 0.2, 0.2]}},
    "repeatable": True,
    "metrics": ["Hit"],
    "topk": [3],
    "valid_metric": "NDCG@5",
    "metric_decimal_place": 2,
    "state": "ERROR",
    "data_path": "nowhere",
    "field_separator": ",",
    "seq_separator": "|",
    "USER_ID_FIELD": "buyer",
    "ITEM_ID_FIELD": "product",
    "TIME_FIELD": ("day", {"eval_args": {"order": "TO"}}),
    "LABEL_FIELD": "liked",
    "threshold": {"rating": 3},
    "load_col": {"inter": ["user_id", "item_id"], "item": ["item_id"]},
    "unload_col": {"inter": ["rating"]},
    "rm_dup_inter": "last",
    "val_interval": {"rating": "[3,inf)"},
    "filter_inter_by_user_or_item": (False, {"load_col": {"inter": ["user_id", "item_id"], "item": ["item_id"]}}),
    "user_inter_num_interval": "[9,inf)",
    "item_inter_num_interval": "[1,9]",
    "benchmark_filename": "train,valid,test",
    "gpu_id": "7",
    "log_wandb": True,
    "worker": 2,
    "valid_metric_bigger": False,
    "RATING_FIELD": "day",
    "MAX_ITEM_LIST_LENGTH": 5,
    "seq_len": {"tags": 1},
    "unused_col": {"inter": ["rating"]},
    "preload_weight": {"item_id": "vector"},
    "discretization": {"rating": {"method": "ED", "bucket": 2}},
    **dict.fromkeys(["numerical_features", "normalize_field", "additional_feat_suffix"], ("rating",)),
    **dict.fromkeys(["alias_of_user_id", "alias_of_item_id", "alias_of_entity_id", "alias_of_relation_id"], ("buyer",)),
    **dict.fromkeys(["save_dataset", "save_dataloaders", "require_pow", "enable_scaler", "normalize_all"], True),
    "kg_reverse_r": True,
    **dict.fromkeys(["entity_kg_num_interval", "relation_kg_num_interval"], "[5,inf)"),
    **dict.fromkeys(["checkpoint_dir", "dataset_save_path", "dataloaders_save_path", "config_file"], "other"),
    **dict.fromkeys(["wandb_project", "transform", "ITEM_LIST_LENGTH_FIELD", "LIST_SUFFIX", "POSITION_FIELD"], "other"),
    **dict.fromkeys(["HEAD_ENTITY_ID_FIELD", "TAIL_ENTITY_ID_FIELD", "RELATION_ID_FIELD", "ENTITY_ID_FIELD"], "other"),
}
# These change how a run works, and by design no figure. Each is watched where it acts.
WATCHED = {
    "reproducibility": (False, lambda trainer, batches, ranking: torch.backends.cudnn.deterministic),
    "NEG_PREFIX": ("other_", lambda trainer, batches, ranking: batches.fields),
    "eval_batch_size": (1000, lambda trainer, batches, ranking: len(ranking)),
    "use_gpu": (False, lambda trainer, batches, ranking: trainer.config["device"]),
    "show_progress": (True, None),
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Synthetic atomic files, with further columns that the options can name."""
    folder, random = tmp_path_factory.mktemp("data") / "shop", np.random.default_rng(0)
    folder.mkdir()
    highs = {"user_id:token": 40, "item_id:token": 50, "buyer:token": 30, "product:token": 45}
    highs |= {"rating:float": 6, "timestamp:float": 999, "day:float": 999, "liked:float": 2}
    rows = pd.DataFrame({name: random.integers(high, size=500) for name, high in highs.items()})
    rows.to_csv(folder / "shop.inter", sep="\t", index=False)
    for part, start, end in (("train", 0, 400), ("valid", 400, 450), ("test", 450, 500)):
        rows[start:end].to_csv(folder / f"shop.{part}.inter", sep="\t", index=False)
    (folder / "shop.item").write_text("item_id:token\tproduct:token\n" + "".join(f"{n}\t{n}\n" for n in range(48)))
    vectors = "".join(f"{n}\t{n % 3} {n % 5} 1\n" for n in range(50))
    (folder / "shop.text").write_text("item_id:token\tvector:float_seq\n" + vectors)
    return folder


def outcome(shop, capsys, options):
    """What a user sees of a run."""
    capsys.readouterr()
    try:
        result = recbole_mm.train("VBPR", shop.name, **BASE | {"data_path": shop.parent} | options)
    except InputError as error:
        return str(error)
    return result.counts, result.history, result.test, re.sub(r"[\d.]+ s\b", "", capsys.readouterr().err)


def test_every_option_of_recbole_has_a_probe():
    assert {*PROBES, *WATCHED} == OPTIONS


def test_each_option_changes_a_run_or_is_refused(shop, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    plain = outcome(shop, capsys, {})
    assert plain == outcome(shop, capsys, {})
    ignored = []
    for name, probe in PROBES.items():
        value, beside = probe if isinstance(probe, tuple) and len(probe) == 2 else (probe, {})
        without = outcome(shop, capsys, beside) if beside else plain
        assert not isinstance(without, str)
        if outcome(shop, capsys, beside | {name: value}) == without:
            ignored.append(name)
    assert not ignored


@pytest.mark.parametrize("name", WATCHED)
def test_an_option_that_changes_no_figure_acts_where_it_should(shop, monkeypatch, name):
    (value, watch), seen = WATCHED[name], []

    def fit(trainer, batches, ranking, show_progress):
        seen.append(watch(trainer, batches, ranking) if watch else show_progress)
        raise KeyboardInterrupt

    monkeypatch.setattr(MultiModalTrainer, "fit", fit)
    if name == "use_gpu":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        seen = [Settings("VBPR", shop, options=BASE | options)["device"].type for options in ({}, {name: value})]
    for options in ({}, {name: value}) if not seen else ():
        with pytest.raises(KeyboardInterrupt):
            recbole_mm.train("VBPR", shop, **BASE | options)
    assert seen[0] != seen[1]


@pytest.mark.parametrize("model", ["VBPR", "BPR"])
@pytest.mark.parametrize(
    ("options", "positive"), [({"threshold": {"rating": 4}}, "rating >= 4"), ({"LABEL_FIELD": "liked"}, "liked > 0")]
)
def test_low_ratings_are_no_positives_and_are_not_recommended(shop, model, options, positive):
    rows = pd.read_csv(shop / "shop.inter", sep="\t").rename(columns=lambda name: name.partition(":")[0])
    result = recbole_mm.train(model, shop, **BASE | options)
    assert result.counts["interactions"] == len(rows.query(positive).drop_duplicates(["user_id", "item_id"]))
    recommender = Recommender(result.folder)
    lists = {(int(user), int(item)) for user, items in recommender.recommend_many(top=50) for item, _ in items}
    assert not lists & set(zip(rows["user_id"], rows["item_id"], strict=True))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("VBPR", {"preload_weight": {"item_id": "vector"}}, "vector_files"),
        ("VBPR", {"threshold": {"stars": 3}}, "not a loaded numeric column"),
        ("VBPR", {"learner": "sparse_adam"}, "Choose one of"),
        ("VBPR", {"train_neg_sample_args": None}, "learns from negatives"),
        ("BPR", {"train_neg_sample_args": "None"}, "learns from negatives"),
        ("VBPR", {"train_neg_sample_args": {"alpha": 0.5}}, "popularity distribution only"),
        ("UGTPlus", {"train_neg_sample_args": {"distribution": "popularity"}}, "does not read the sampled negatives"),
        ("VBPR", {"eval_args": {"oder": "TO"}}, "Did you mean 'order'"),
        ("VBPR", {"item_fields": ["product"]}, "does not read these fields"),
        ("BPR", {"require_pow": True}, "BPR does not read it"),
        ("FM", {}, "vector_files would have no effect"),
        *(
            ("VBPR", {"benchmark_filename": ["train", "valid", "test"]} | option, "a split of its own")
            for option in (
                {"eval_args": {"order": "TO"}},
                {"eval_args": {"split": {"LS": "valid_and_test"}}},
                {"val_interval": {"rating": "[3,inf)"}},
                {"user_inter_num_interval": "[5,inf)"},
                {"split_seed": 1},
            )
        ),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(shop, model, options, message):
    with pytest.raises(InputError, match=message):
        recbole_mm.train(model, shop, **BASE | options)


def test_compare_gives_a_shared_option_to_the_entries_that_use_it_and_refuses_one_that_none_does(shop):
    runs = recbole_mm.compare(["VBPR", "LightGCN"], shop, output_dir="out", require_pow=False, worker=1, **BASE).runs
    stored = [read_yaml(results[0].folder / "settings.yaml") for results in runs["shop"].values()]
    assert [settings["worker"] for settings in stored] == [0, 1]
    with pytest.raises(InputError, match="transform would have no effect"):
        recbole_mm.compare(["VBPR", "LightGCN"], shop, output_dir="out", transform="crop_itemseq", **BASE)


def test_a_stored_run_goes_on_without_the_options_that_its_release_ignored(shop):
    run = recbole_mm.train("VBPR", shop, **BASE).folder
    (run / "identity.json").unlink(missing_ok=True)
    ignored = {"threshold": {"rating": 4}, "enable_scaler": True, "checkpoint_dir": "weights"}
    write_yaml(run / "settings.yaml", read_yaml(run / "settings.yaml") | ignored)
    assert recbole_mm.resume(run, epochs=3).history == recbole_mm.train("VBPR", shop, **BASE | {"epochs": 3}).history
    with pytest.raises(InputError, match="worker would have no effect"):
        recbole_mm.resume(run, worker=2)


def test_weights_and_biases_gets_each_run_with_its_validation_and_test(shop, monkeypatch):
    def init(**_):
        wandb.run = SimpleNamespace(
            summary={}, finish=lambda: (finished.append(wandb.run), setattr(wandb, "run", None))
        )

    logged, finished = {}, []
    wandb = SimpleNamespace(run=None, init=init, define_metric=lambda *_, **__: None)
    wandb.log = lambda values, commit: logged.update(values)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    result = recbole_mm.train("VBPR", shop, log_wandb=True, **BASE)
    assert logged["valid/recall@5"] == result.history[-1]["recall@5"]
    assert [name for name in logged if name.startswith("train/")] == ["train/loss"]
    assert [run.summary["eval/ndcg@5"] for run in finished] == [result.test["ndcg@5"]]


@pytest.mark.parametrize("spelling", ["./demo", "demo/", Path("demo")])
def test_a_dataset_given_as_a_path_is_the_one_that_is_read(small_shop, spelling):
    shutil.copytree(small_shop, "demo")
    shutil.copytree(small_shop, "dataset/demo")
    assert Settings("Pop", spelling)["data_path"] == str(Path("demo").absolute())
    assert Settings("Pop", "demo")["data_path"] == str(Path("dataset/demo").absolute())
    assert main(["train", "--dataset=./demo", "--data_path=dataset"]) == 2


def test_a_loss_may_be_a_tuple_of_terms(train, monkeypatch):
    class Halves(VBPR):
        def calculate_loss(self, interaction):
            return (super().calculate_loss(interaction) / 2,) * 2

    monkeypatch.setattr(registry, "_registered", {"Halves": Halves})
    assert train("Halves").history == train("VBPR").history


def test_held_out_pairs_that_are_also_in_training_are_no_hits(shop):
    leaky = Path(shutil.copytree(shop, "leaky/shop"))
    with (leaky / "shop.test.inter").open("a") as stream:
        stream.writelines((shop / "shop.train.inter").read_text().splitlines(keepends=True)[1:])
    clean = recbole_mm.train("EASE", shop, benchmark_filename=["train", "valid", "test"], **BASE).test
    assert recbole_mm.train("EASE", leaky, benchmark_filename=["train", "valid", "test"], **BASE).test == clean
    assert recbole_mm.train("EASE", shop, benchmark_filename="train,valid,test", **BASE).test == clean


def test_training_on_a_cpu_never_starts_cuda(train, monkeypatch):
    """A driver that is too old for the wheel shows a device, and fails when it is first used."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda.random, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", lambda: pytest.fail("CUDA was started"))
    assert len(recbole_mm.resume(train("VBPR", epochs=1, use_gpu=False).folder, epochs=2).history) == 2


def test_gpu_id_chooses_among_the_visible_devices_even_once_cuda_has_started(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert Settings("BPR", "ml-100k", options={"gpu_id": 1})["device"] == torch.device("cuda", 1)
    with pytest.raises(InputError, match="torchrun"):
        Settings("BPR", "ml-100k", options={"gpu_id": "0,1"})
