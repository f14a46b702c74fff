"""RecBole's own entry points, in new processes that never name this package."""

import importlib.metadata
import json
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from recbole.config import Config
from recbole.quick_start import objective_function, quick_start, run_recbole
from recbole.trainer import HyperTuning
from recbole.utils import get_model

import recbole_mm
from recbole_mm.blocks import losses

installed = pytest.mark.skipif(
    not any(Path(folder, "recbole_mm.pth").exists() for folder in sys.path), reason="needs the package installed"
)


@installed
@pytest.mark.parametrize("model", ["UGT", "EASE"])
def test_run_recbole_and_then_load_in_a_new_process(python, small_shop, model):
    trained = python(f"""
import json, sys
from recbole.quick_start import run_recbole
result = run_recbole(model="{model}", dataset="demo", config_dict={{"epochs": 2, "data_path": r"{small_shop.parent}"}})
assert "ray" not in sys.modules
print(json.dumps(result["test_result"]))
""")
    loaded = python("""
import glob, json
from recbole.quick_start import load_data_and_model
from recbole.utils import get_trainer
from recbole.utils.case_study import full_sort_topk
config, model, dataset, train, valid, test = load_data_and_model(*glob.glob("saved/*.pth"))
assert full_sort_topk([1], model, test, k=3, device=config["device"])[1].shape == (1, 3)
trainer = get_trainer(config["MODEL_TYPE"], config["model"])(config, model)
print(json.dumps(trainer.evaluate(test, load_best_model=False)))
""")
    assert json.loads(loaded) == json.loads(trained)
    assert min(json.loads(trained).values()) > 0


@installed
def test_the_hook_costs_nothing_until_recbole_is_imported_and_has_an_off_switch(python):
    code = "import sys; print('recbole_mm' in sys.modules); import recbole; print('recbole_mm' in sys.modules)"
    assert python(code).split() == ["False", "True"]
    assert python(code, RECBOLE_MM_AUTOLOAD="0").split() == ["False", "False"]


@installed
def test_importing_the_package_after_recbole_works_too(python):
    code = """
from recbole.config import Config
from recbole.data import create_dataset
from recbole.utils import get_trainer
import recbole_mm
config = Config(model="UGT", dataset="ml-100k")
print(type(create_dataset(config)).__name__, get_trainer(config["MODEL_TYPE"], "UGT").__name__)
"""
    assert python(code, RECBOLE_MM_AUTOLOAD="0").split() == ["MultiModalDataset", "MultiModalTrainer"]


@installed
def test_stock_results_are_those_of_recbole_without_the_plugin(python):
    code = """
import numpy, scipy.sparse
# The least that lets RecBole run here unaided.
vars(numpy).update(float_=numpy.float64, complex_=numpy.complex128, unicode_=numpy.str_)
scipy.sparse.dok_matrix._update = lambda self, entries: [self.__setitem__(*entry) for entry in entries.items()]
import sys, types
sys.modules["kmeans_pytorch"] = types.SimpleNamespace(kmeans=None)
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_trainer, init_seed
options = {"epochs": 1, "seed": 5, "gpu_id": "", "val_interval": {"rating": "[1,1]"}}
config = Config("LightGCN", "ml-100k", config_dict=options)
init_seed(config["seed"], True)
train, valid, test = data_preparation(config, create_dataset(config))
trainer = get_trainer(config["MODEL_TYPE"], "LightGCN")(config, config.model_class(config, train.dataset))
print(trainer.fit(train, valid, saved=False), trainer.train_loss_dict, config.final_config_dict)
"""
    plugged = python(code)
    assert "recall@10" in plugged
    assert plugged == python(code, RECBOLE_MM_AUTOLOAD="0")


def test_our_defaults_lie_below_what_the_user_sets():
    Path("mine.yaml").write_text("epsilon: 0.9\nn_layers: 4\n")
    config = Config("UGT", "ml-100k", ["mine.yaml"], {"n_layers": 1})
    assert (config["epsilon"], config["n_layers"], config["valid_metric"]) == (0.9, 1, "Recall@20")
    assert config["text_fields"] == ["movie_title", "class"]


@pytest.mark.parametrize("algorithm", ["exhaustive", "random"])
def test_hyper_tuning_finds_our_models(small_shop, algorithm):
    Path("fixed.yaml").write_text(f"model: UGT\ndataset: demo\ndata_path: {small_shop.parent}\nepochs: 1\n")
    Path("space.hyper").write_text("epsilon choice [0.0,1.0]\n")
    search = HyperTuning(
        objective_function,
        params_file="space.hyper",
        fixed_config_file_list=["fixed.yaml"],
        algo=algorithm,
        max_evals=2,
    )
    search.run()
    assert len(search.score_list) == len(list(Path("saved").iterdir())) == 2
    if algorithm == "exhaustive":
        assert sorted(search.params2result) == ["epsilon:0.0", "epsilon:1.0"]
        assert len({str(result) for result in search.params2result.values()}) == 2


def test_results_reach_ray_only_inside_ray(monkeypatch):
    reports = []
    ray = SimpleNamespace(
        is_initialized=lambda: False, tune=SimpleNamespace(report=lambda metrics: reports.append(metrics))
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    quick_start.tune.report(recall=0.1)
    ray.is_initialized = lambda: True
    quick_start.tune.report(recall=0.2)
    assert reports == [{"recall": 0.2}]


def test_looking_up_a_sequential_model_leaves_anomaly_detection_off():
    assert get_model("SASRec").__name__ == "SASRec"
    assert not torch.is_anomaly_enabled()


def test_a_pickle_in_the_checkpoint_folder_is_not_picked_up(small_shop):
    Path("saved").mkdir()
    for name in ("demo-MultiModalDataset.pth", "demo-for-UGT-dataloader.pth"):
        Path("saved", name).write_bytes(pickle.dumps("RecBole would fail on this"))
    assert run_recbole("UGT", "demo", config_dict={"epochs": 1, "data_path": str(small_shop.parent)})["test_result"]


def test_a_users_own_model_runs_once_registered(train, small_shop, monkeypatch):
    monkeypatch.setattr(recbole_mm.registry, "_registered", {})

    @recbole_mm.register
    class TextMF(recbole_mm.MultiModalRecommender):
        defaults = {"width": 8}  # noqa: RUF012

        def __init__(self, config, dataset):
            super().__init__(config, dataset)
            self.register_buffer("text", self.frozen_features(config, dataset)["text"], persistent=False)
            self.users = torch.nn.Parameter(torch.zeros(self.n_users, config["width"]))
            self.project = torch.nn.Linear(self.text.shape[1], config["width"])

        def vectors(self):
            return self.users, self.project(self.text)

        def loss(self, batch):
            return losses.bpr(*self.batch_rows(torch.cat(self.vectors()), batch))

    assert train("TextMF", width=16, epochs=30, learning_rate=0.02).test["recall@20"] > 0.4
    assert run_recbole("TextMF", "demo", config_dict={"epochs": 1, "data_path": str(small_shop.parent)})["test_result"]


@installed
def test_the_installed_package_has_its_settings_and_its_command(python):
    assert python("from recbole_mm.registry import model_names; print(*model_names())").split().count("UGT") == 1
    (command,) = importlib.metadata.entry_points(group="console_scripts", name="recbole-mm")
    assert command.load()(["models"]) == 0
