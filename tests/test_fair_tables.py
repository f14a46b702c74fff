"""A table compares like with like, and its caption says what was run."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recbole.config import Config
from recbole.data import create_dataset
from recbole.utils import init_seed

import recbole_mm
from dataset_converters.files import read_yaml
from recbole_mm import InputError, Recommender
from recbole_mm.experiments import plots
from recbole_mm.experiments.plan import Plan
from recbole_mm.registry import PROPERTIES, model_names
from recbole_mm.settings import Settings


@pytest.fixture
def compare(small_shop, monkeypatch):
    """Returns the Markdown tables, and the settings of each dataset's entries. The plots have tests of their own."""
    for plot in ("learning", "groups", "ablation", "alignment"):
        monkeypatch.setattr(plots.Plots, plot, lambda *_: None)

    def run(*models, datasets=small_shop, **options):
        runs = recbole_mm.compare(models, datasets, output_dir="out", show_progress=False, **options).runs
        settings = {name: [read_yaml(r[0].folder / "settings.yaml") for r in runs[name].values()] for name in runs}
        return Path("out/results.md").read_text(), settings

    return run


def row(table, label):
    return next(line for line in table.splitlines() if line.startswith(f"| {label} |"))


def test_every_model_has_the_same_encoders_by_default():
    entries = [(model, {}) for model in model_names()] + [("UGT", {"use_transformer": False})]
    configs = [Settings(model, "ml-100k", options=options) for model, options in entries]
    assert len({(config["image_encoder"], config["text_encoder"]) for config in configs}) == 1


def test_a_caption_says_when_entries_differ_in_their_encoders(compare, towers):
    assert "differ in their" not in compare("VBPR", "FREEDOM", epochs=1)[0]
    table, _ = compare("VBPR", f"FREEDOM label=other text_encoder={towers['bert']}", "BPR", epochs=1)
    assert "The entries differ in their text encoder: words for VBPR; " in table
    assert "bert for other." in table
    assert "No frozen features were read by BPR." in table


def test_a_search_hands_on_what_it_found_but_not_its_cap_on_epochs(compare, small_shop):
    recbole_mm.tune("BPR", small_shop, params_file={"learning_rate": [0.02]}, output_dir="bpr", epochs=1)
    table, settings = compare("VBPR", "bpr/best.yaml", epochs=3)
    assert [(entry["epochs"], entry["learning_rate"]) for entry in settings["demo"]] == [(3, 0.003), (3, 0.02)]
    assert "BPR (bpr) was tuned with 1 trial on demo. No search was run for the other entries' settings." in table
    with pytest.raises(InputError, match="Give --epochs for all"):
        compare("VBPR", "bpr/best.yaml")


def test_a_searchs_file_is_for_its_own_dataset(compare, small_shop):
    other = Path(shutil.copytree(small_shop, "data/other"))
    for path in other.glob("demo.*"):
        path.rename(path.with_stem("other"))
    Path("a.yaml").write_text("{model: BPR, dataset: demo, learning_rate: 0.02, embedding_size: 8}")
    Path("b.yaml").write_text("{model: BPR, dataset: other, learning_rate: 0.03}")
    for models, files in ((["BPR"], ["a.yaml", "b.yaml"]), (["a.yaml", "b.yaml"], [])):
        _, settings = compare(*models, datasets=[small_shop, other], config_files=files, epochs=1)
        chosen = {name: [(e["learning_rate"], e["embedding_size"]) for e in each] for name, each in settings.items()}
        assert chosen == {"demo": [(0.02, 8)], "other": [(0.03, 64)]}


def test_a_caption_claims_only_the_significance_tests_that_were_run(compare):
    sampled, _ = compare("BPR", "Pop", epochs=1, eval_args={"mode": "uni20"})
    assert "t-test" not in sampled
    assert "No significance test was run:" in sampled
    covered, _ = compare("BPR", "Pop", epochs=1, metrics=["Recall", "ItemCoverage"], topk=[5])
    assert "t-test" in covered
    assert "No significance test was run for itemcoverage@5:" in covered


def test_cold_figures_from_the_fallback_are_marked(compare):
    warm, cold, *_ = compare("ItemKNNCBF", "Pop", cold_share=0.3)[0].split("###")[1:]
    assert "‡" in row(cold, "Pop")
    assert "‡ From a fallback" in cold
    assert "‡" not in row(cold, "ItemKNNCBF") + warm


def test_a_run_that_the_cap_cut_off_is_marked(compare):
    table, _ = compare("BPR", "BPR label=stalled learning_rate=0 stopping_step=0", "EASE", epochs=3)
    assert ["†" in row(table, label) for label in ("BPR", "stalled", "EASE")] == [True, False, False]
    assert pd.read_csv("out/results.csv").groupby("label", sort=False)["cut_off"].all().tolist() == [True, False, False]


@pytest.mark.parametrize("model", ["Popular", "Pop"])
def test_popularity_is_the_exact_count_of_training_interactions(train, model):
    recommender = Recommender(train(model).folder)
    counts = dict(zip(recommender.item_ids, recommender.run.train.getnnz(axis=0)[1:], strict=True))
    items, scores = zip(*recommender.recommend("u0001", top=99), strict=True)
    assert np.array(scores) * max(counts.values()) == pytest.approx([counts[item] for item in items], abs=1e-4)


def test_under_stock_recbole_our_models_are_tested_on_the_pairs_of_its_own():
    def tested(model):
        config = Config(model, "ml-100k", config_dict={"seed": 1})
        init_seed(config["seed"], True)
        dataset = create_dataset(config)
        test = dataset.build()[2]
        return set(zip(*(dataset.id2token(field, test[field]) for field in ("user_id", "item_id")), strict=True))

    assert tested("FREEDOM") == tested("BPR")


@pytest.mark.parametrize("name", [path.stem for path in PROPERTIES.glob("experiment/*.yaml")])
def test_a_shipped_experiment_says_how_it_departs_from_its_paper(name):
    assert ("paper" in getattr(Plan.read(name), "note", "")) == (name.partition("-")[0] in ("ugt", "tthm"))


def test_an_experiments_note_ends_its_captions(compare):
    Path("mine.yaml").write_text("{note: Not the paper's split., entries: {Pop: }}")
    assert compare(experiment="mine.yaml")[0].split("###")[1].rstrip().endswith("Not the paper's split.")
