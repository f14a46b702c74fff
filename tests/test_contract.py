"""What every registered model must do. Registering a model enrols it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hyperopt.pyll.stochastic import sample
from recbole.data.interaction import Interaction
from recbole.quick_start import load_data_and_model, run_recbole
from recbole.trainer import HyperTuning
from recbole.utils import get_trainer
from torch.testing import assert_close

import recbole_mm
from dataset_converters.files import read_yaml
from dataset_converters.folder import RawDataset, read_content, write_folder
from dataset_converters.vectors import Vectors
from recbole_mm.registry import PROPERTIES, model_names
from recbole_mm.settings import Settings

N_USERS, N_ITEMS, N_GROUPS = 160, 120, 8
QUICK = {"train_batch_size": 256, "learning_rate": 0.01, "topk": [10], "eval_step": 1}


@pytest.fixture(params=model_names())
def model(request):
    return request.param


def write_planted(folder, feature_seed):
    """Synthetic: users buy within one group of items, which each modality shows through noise."""
    random, ids = np.random.default_rng(0), [str(item) for item in range(N_ITEMS)]
    group = np.arange(N_ITEMS) % N_GROUPS
    rows = [
        (f"u{user}", str(item))
        for user in range(N_USERS)
        for item in random.choice(np.flatnonzero(group == user % N_GROUPS), 7, replace=False)
    ]
    random = np.random.default_rng(feature_seed)
    vectors = {
        name: Vectors(
            ids, (random.normal(size=(N_GROUPS, width))[group] + random.normal(size=(N_ITEMS, width)) / 2) / width**0.5
        )
        for name, width in {"image": 24, "text": 16, "audio": 12}.items()
    }
    write_folder(
        RawDataset("synthetic: planted", pd.DataFrame(rows, columns=["user_id", "item_id"]), vectors=vectors), folder
    )
    return folder


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return [write_planted(tmp_path_factory.mktemp("data") / "planted", seed) for seed in (1, 2)]


@pytest.fixture(scope="module")
def ragged(tmp_path_factory, small_shop):
    """Raw content with gaps, one photo used for many items, unsold items, and a user who is only tested."""
    records = read_content(small_shop)
    ids = [*records, "unsold", "unsold and blank"]
    images = {
        item: small_shop / records[item if number % 2 else ids[0]]["image"] for number, item in enumerate(ids[:80])
    }
    texts = pd.DataFrame({"title": {item: record["text"]["description"] for item, record in list(records.items())[9:]}})
    texts.loc["unsold"] = "Soft hat in wool."
    rows = pd.read_csv(small_shop / "demo.inter", sep="\t", header=0, names=["user_id", "item_id"])
    rows["split"] = np.resize(["train", "train", "train", "valid", "train", "test"], len(rows))
    rows.loc[len(rows)] = ["visitor", "unsold", "test"]
    folder = tmp_path_factory.mktemp("data") / "demo"
    write_folder(RawDataset("synthetic: ragged", rows, pd.DataFrame(index=ids), texts=texts, images=images), folder)
    return folder


def all_scores(model):
    users = Interaction({"user_id": torch.arange(1, model.n_users)}).to(model.device)
    return model.eval().full_sort_predict(users).view(-1, model.n_items)


def test_it_recovers_a_planted_pattern_and_serves_it(train, planted, model):
    # Chance is 0.09, and knowing the groups gives 1.
    result = train(model, planted[0], modalities=["image", "text"], epochs=20, **QUICK)
    assert result.test["recall@10"] > 0.7
    check_that_it_serves(result.folder)


def check_that_it_serves(run):
    recommender, tested = recbole_mm.Recommender(run, as_tested=True), np.load(run / "per_user.npz")
    lists = [[int(item) for item, _ in items] for _, items in recommender.recommend_many(tested["user_id"])]
    assert lists == np.array(recommender.item_ids, dtype=int)[tested["top_items"]].tolist()
    # Items 0, 8, 16 ... are one group.
    assert sum(int(item) % N_GROUPS == 0 for item, _ in recommender.for_history(["0", "8", "16"])) >= 5
    Path("new.csv").write_text("item\nnew\n")
    files = {name: Path(recommender.run.config["data_path"], "vectors", f"{name}.npy") for name in ("image", "text")}
    for name, path in files.items():
        Vectors(["new"], np.load(path)[::N_GROUPS].mean(0, keepdims=True)).save(Path(f"{name}.npy"))
    recommender.add_items("new.csv", features={name: f"{name}.npy" for name in files})
    scores = np.array([recommender.recommend(f"u{user}", candidates=["new"])[0].score for user in range(N_USERS)])
    others = np.array(
        [np.mean([score for _, score in recommender.recommend(f"u{user}", 999)]) for user in range(N_USERS)]
    )
    assert 0 in (scores - others).reshape(-1, N_GROUPS).mean(0).argsort()[-2:]


def test_its_scores_follow_the_features_and_the_seed_alone(train, planted, model):
    runs = [train(model, folder, **QUICK) for folder in (planted[0], *planted)]
    first, again, other = (np.load(run.folder / "per_user.npz")["top_items"] for run in runs)
    assert runs[0].history == runs[1].history
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("modalities", [["audio"], ["image", "text"], ["image", "text", "audio"]])
def test_it_trains_on_any_number_of_modalities_and_predict_agrees_with_full_sort(build, planted, model, modalities):
    model, batches = build(model, planted[0], modalities=modalities)
    model.start_epoch()
    model.calculate_loss(next(iter(batches))).backward()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in model.parameters())
    users, items = torch.randint(1, N_USERS, (200,)), torch.randint(1, N_ITEMS, (200,))
    scores = all_scores(model)[users - 1, items]
    assert scores.std() > 0
    assert_close(model.predict(Interaction({"user_id": users, "item_id": items})), scores, rtol=1e-4, atol=1e-5)


def test_it_runs_in_stock_recbole_on_ragged_raw_content_and_loads_again(ragged, tmp_path, model):
    options = {"data_path": str(ragged.parent), "epochs": 2, "show_progress": False}
    result = run_recbole(model, "demo", config_dict=options)["test_result"]
    config, loaded, dataset, _, _, test = load_data_and_model(next(tmp_path.glob("saved/*.pth")))
    assert dataset.item_num == 93
    assert all_scores(loaded).isfinite().all()
    assert get_trainer(config["MODEL_TYPE"], model)(config, loaded).evaluate(test, load_best_model=False) == result


def test_it_resumes_exactly(train, planted, model):
    stopped = train(model, planted[0], epochs=1, **QUICK)
    assert recbole_mm.resume(stopped.folder, epochs=2).history == train(model, planted[0], **QUICK).history


def test_its_search_space_and_per_dataset_values_are_its_own_options(model):
    space = HyperTuning._build_space_from_file(PROPERTIES / "hyper" / f"{model}.hyper")
    published = [read_yaml(path).get("models", {}).get(model, {}) for path in PROPERTIES.glob("dataset/*.yaml")]
    assert space
    for options in (sample(space), *published):
        config = Settings(model, "ml-100k", options=options)
        assert {name: config[name] for name in options} == options


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("FREEDOM", {"trainable_features": True}),
        ("FREEDOM", {"edge_dropout": 0}),
        ("LATTICE", {"learning_rate_decay": 1e-9}),
        ("MMGCN", {"trainable_tables": False}),
        ("MVGAE", {"trainable_tables": False}),
        ("MVGAE", {"candidate_count": 2}),
        ("MMGCL", {"contrast": "views"}),
        ("GRCN", {"routing_rounds": 3}),
        ("PGL", {"subgraph": "global"}),
        ("LGMRec", {"noisy_ranking": True}),
        ("LGMRec", {"hyper_layer_count": 4}),
        ("LightGT", {"history_size": 2}),
        ("PMGT", {"pretrain_epochs": 0}),
        ("MMGCF", {"weighting": "learned", "join": "mean"}),
        ("MMGCF", {"weighting": "normalised", "join": "concatenate"}),
        ("TTHM", {"negatives": "in_batch"}),
        ("TTHM", {"stack_sizes": []}),
        ("UGTPlus", {"blend": False}),
        ("UGTPlus", {"ease_size": 1}),
        ("LGMRec", {"contrast_sample_size": 50}),
        ("ItemKNNCBF", {"unit_modalities": False}),
    ],
)
def test_a_variant_trains_and_differs(train, planted, name, option):
    variant = train(name, planted[0], **QUICK | option)
    assert variant.history != train(name, planted[0], **QUICK).history
