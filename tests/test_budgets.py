"""Equal budgets of tuning, the tables of cost and of several datasets, and spoiled content. All data are synthetic."""

import shutil
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import recbole_mm
from recbole_mm import InputError
from recbole_mm.cli import main
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.experiments import budget
from recbole_mm.experiments.plan import Plan
from recbole_mm.registry import PROPERTIES, model_names
from recbole_mm.settings import Settings
from recbole_mm.testing.datasets import write_planted
from recbole_mm.training import validation_loss

QUICK = {"epochs": 2, "show_progress": False}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return write_planted(tmp_path_factory.mktemp("data") / "planted", 1)


def test_balanced_points_are_distinct_take_turns_and_outlast_their_grid():
    grid, first = {"rate": [0.001, 0.01], "width": [8, 16, 32], "kind": ["a"]}, {"rate": 0.5, "width": 8, "kind": "a"}
    points = list(islice(budget.balanced_points(grid, first, 1), 30))
    assert points[0] == first and len(set(map(repr, points))) == 30
    assert Counter(point["width"] for point in points[1:4]) == {8: 1, 16: 1, 32: 1}
    assert {point["rate"] for point in points[1:7]} == {0.001, 0.01} and points[7]["rate"] == 0.00316
    assert list(budget.balanced_points({"width": [8, 16]}, {"width": 8}, 1)) == [{"width": 8}, {"width": 16}]


@pytest.mark.parametrize("model", [*(name for name in model_names() if name != "ItemKNNCBF"), "BPR", "NeuMF", "SASRec"])
def test_the_space_of_a_model_that_learns_has_the_rate_and_the_width(planted, model):
    names = budget.own_space(Settings(model, planted))["choice"].keys()
    assert "learning_rate" in names and names & {"embedding_size", "mf_embedding_size", "hidden_size"}


def test_every_entry_gets_the_same_trials_and_its_best_runs_with_every_seed(planted):
    models = ["VBPR", "LightGCN n_layers=1", "EASE", "Popular"]
    found = recbole_mm.compare(models, planted, output_dir="table", trials=3, seeds=2, **QUICK)
    trials = pd.read_csv("table/trials.csv").fillna("")
    assert trials.groupby("label", sort=False)["options"].nunique().tolist() == [3, 3, 3, 1]
    assert not trials["options"].str.contains("n_layers").any()
    for label, search in found.tunings["planted"].items():
        first, second = found.runs["planted"][label]
        assert first.valid["recall@20"] == max(trial.valid["recall@20"] for trial in search.trials)
        stored = Settings(config_files=[second.folder / "settings.yaml"])
        assert second.seed == 2 and all(stored[name] == value for name, value in search.best.options.items())
    assert "with 3 distinct trials" in found.notes["planted"] and "to try: Popular (1)" in found.notes["planted"]

    # A smaller budget counts only its own trials, although the folder holds more.
    narrow = recbole_mm.compare(models[:1], planted, output_dir="table", trials=1, **QUICK)
    untuned = recbole_mm.train("VBPR", planted, seed=1, **QUICK)
    assert narrow.runs["planted"]["VBPR"][0].test == untuned.test


def test_a_hopeless_trial_is_cut_and_a_close_one_is_not(planted):
    space, options = {"learning_rate": [0.05, 1e-9, 0.04]}, {"epochs": 14, "stopping_step": 50, "show_progress": False}
    search = recbole_mm.tune("BPR", planted, params_file=space, algo="balanced", max_evals=3, output_dir="s", **options)
    assert {trial.options["learning_rate"]: trial.cut for trial in search.search.trials} == {
        0.05: False,
        1e-9: True,
        0.04: False,
    }


def test_a_searched_entry_cannot_get_further_trials(planted):
    recbole_mm.tune("EASE", planted, max_evals=2, output_dir="search", show_progress=False)
    with pytest.raises(InputError, match="comes from a search"):
        recbole_mm.compare(["search/best.yaml", "BPR"], planted, trials=2, output_dir="table")


def test_the_costs_and_one_table_over_two_datasets(planted, capsys):
    other = write_planted(Path("other"), 2)
    words = ["compare", "--models=BPR,Popular", f"--dataset={planted},./{other}", "--epochs=3", "--output_dir=table"]
    assert main(words) == 0 and "other: efficiency" in capsys.readouterr().out
    costs = pd.read_csv("table/efficiency.csv").set_index(["dataset", "label"]).loc["other", "BPR"]
    assert costs["parameters"] == (161 + 121) * 64 and costs["peak_megabytes"] > 100 and costs["seconds_to_best"] > 0
    lines = Path("table/datasets.tex").read_text().splitlines()
    assert r" & \multicolumn{4}{c}{planted} & \multicolumn{4}{c}{other} \\" in lines
    scores = pd.read_csv("table/results.csv").query("label == 'Popular' and not metric.str.startswith('precision')")
    cells = next(line for line in lines if line.startswith("Popular")).split(" & ")[1:]
    assert all(f"{mean:.4f}" in cell for mean, cell in zip(scores["mean"], cells, strict=True))


def test_spoiled_content_has_the_asked_share_in_each_modality(own_shop):
    def content(**options):
        found = MultiModalDataset(Settings("VBPR", own_shop, options=options)).content
        return {name: np.array([*map(str, modality.entries[1:])]) for name, modality in found.items()}

    clean, shuffled, noisy = content(), content(shuffle_content=True), content(noise_share=0.3)
    assert sorted(zip(*shuffled.values(), strict=True)) == sorted(zip(*clean.values(), strict=True))
    assert (shuffled["image"] != clean["image"]).mean() > 0.9
    assert (noisy["image"] != clean["image"]).sum() == 27 and set(noisy["image"]) <= set(clean["image"])
    few, many = content(missing_share=0.2), content(missing_share=0.5)
    lost = [few["image"] == "None", many["image"] == "None", many["text"] == ""]
    assert [mask.sum() for mask in lost] == [18, 45, 45] and lost[1][lost[0]].all() and (lost[1] != lost[2]).any()


def test_shuffled_content_is_worth_nothing_and_its_report_is_drawn_again_without_t_sne(planted, monkeypatch):
    shutil.copy(PROPERTIES / "experiment" / "shuffled-content.yaml", "mine.yaml")
    Path("mine.yaml").write_text(Path("mine.yaml").read_text().partition("entries")[0])
    given = {"experiment": "mine.yaml", "output_dir": "table", **QUICK}
    found = recbole_mm.compare(["ItemKNNCBF", "BM3", "Popular"], planted, **given)
    recall = {score.label: score.mean for score in found.scores if score.metric == "recall@10"}
    assert recall["ItemKNNCBF, shuffle_content=False"] > 0.9 and recall["ItemKNNCBF, shuffle_content=True"] < 0.3
    page = Path("table/report.html").read_text()
    assert len(recall) == 5 and "Accuracy by shuffle_content" in page and "Alignment" in page
    monkeypatch.delattr("sklearn.manifold.TSNE")
    recbole_mm.compare(["ItemKNNCBF", "BM3", "Popular"], planted, **given)
    assert Path("table/report.html").read_text() == page
    with pytest.raises(InputError, match="varies shuffle_content itself"):
        recbole_mm.compare(["VBPR"], planted, shuffle_content=True, **given)


@pytest.mark.parametrize("model", ["VBPR", "LightGCN"])
def test_training_can_stop_on_the_validation_loss(planted, model):
    result = recbole_mm.train(model, planted, stop_on="loss", stopping_step=1, learning_rate=0.3, show_progress=False)
    losses = [entry["valid_loss"] for entry in result.history]
    assert np.argmin(losses) == len(losses) - 3 and not result.cut_off


def test_the_validation_loss_is_bpr_against_fixed_items(build):
    model, _ = build("VBPR")
    part = MultiModalDataset(model.config).build()[1]
    users, items = (rows.detach().cpu() for rows in model.final_vectors())
    scores = (users @ items.T)[part.inter_feat["user_id"]]
    others = torch.randint(1, len(items), (len(scores), 1), generator=torch.Generator().manual_seed(2020))
    margins = scores.gather(1, part.inter_feat["item_id"][:, None]) - scores.gather(1, others)
    assert validation_loss.validation_loss(model, part) == pytest.approx(float(-margins.sigmoid().log().mean()), 1e-4)


def test_the_papers_experiments_have_their_protocols():
    ugt, tthm = Plan.read("ugt"), Plan.read("tthm")
    assert (ugt.trials, ugt.settings["stop_on"], tthm.seeds) == ("all", "loss", 10)
