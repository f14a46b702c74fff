"""Searches, comparisons, their statistics and their reports."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import recbole_mm
from dataset_converters.files import read_yaml
from recbole_mm import Entry, InputError
from recbole_mm.cli import main
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.experiments import search
from recbole_mm.experiments.plan import Plan
from recbole_mm.experiments.spaces import read_space
from recbole_mm.experiments.statistics import _t_tests
from recbole_mm.features import frozen, item_graphs
from recbole_mm.registry import PROPERTIES
from recbole_mm.settings import Settings
from recbole_mm.training import run

QUICK = {"epochs": 2, "show_progress": False}


@pytest.fixture
def count(monkeypatch):
    """Records the calls of a function from now on."""

    def watch(owner, name):
        calls, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
        return calls

    return watch


def test_an_exhaustive_search_tries_every_point_loads_once_and_tests_only_the_winner(small_shop, count, train):
    watched = [
        (MultiModalDataset, "_load_data"),
        (frozen, "_token_states"),
        (item_graphs, "_cached_neighbours"),
        (run, "_test"),
    ]
    calls = [count(*function) for function in watched]
    space = {"learning_rate": [1e-4, 0.03, -1], "n_layers": [1, 2]}
    tuning = recbole_mm.tune("FREEDOM", small_shop, params_file=space, output_dir="search", **QUICK)
    assert list(map(len, calls)) == [1, 2, 2, 1]
    trials = pd.read_csv("search/trials.csv")
    assert len(trials.drop_duplicates(list(space))) == 6
    assert trials["error"].notna().tolist() == (trials["learning_rate"] < 0).tolist()
    assert tuning.result.valid["recall@20"] == trials["recall@20"].max()
    again = recbole_mm.train(config_files=["search/best.yaml"])
    assert (again.valid, again.test) == (tuning.result.valid, tuning.result.test)
    both = recbole_mm.compare(["search/best.yaml"], small_shop, output_dir="table").runs["demo"]
    assert both["FREEDOM (search)"][0].history == train("FREEDOM", seed=1, **tuning.search.best.options).history


@pytest.mark.parametrize(("model", "algo"), [("VBPR", "bayes"), ("BPR", "random")])
def test_an_interrupted_search_ends_as_one_that_never_stopped(small_shop, monkeypatch, count, model, algo):
    Path("a.hyper").write_text("learning_rate loguniform -8, -3\nembedding_size quniform 8,32,8")
    options = {"params_file": "a.hyper", "algo": algo, "max_evals": 4, **QUICK}
    whole = recbole_mm.tune(model, small_shop, output_dir="whole", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def stop_third(*args, **kwargs):
            result = run.run_in(*args, **kwargs)
            if len(search.Search.read("parts").trials) == 2:
                raise KeyboardInterrupt
            return result

        patch.setattr(search, "run_in", stop_third)
        recbole_mm.tune(model, small_shop, output_dir="parts", **options)
    calls = count(search, "run_in")
    resumed = recbole_mm.tune(model, small_shop, output_dir="parts", **options)
    assert len(calls) == 3  # two trials, and the test
    assert [(t.options, t.valid) for t in resumed.search.trials] == [(t.options, t.valid) for t in whole.search.trials]
    assert resumed.result.test == whole.result.test
    with pytest.raises(InputError, match="other settings or data"):
        recbole_mm.tune(model, small_shop, output_dir="parts", **options | {"epochs": 3})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.hyper", "# rates\r\nlr  CHOICE [1e-3, 0.1]\r\n\r\nmode choice ['a','b']\r\np uniform 0, 1"),
        ("a.hyper", "lr choice [0.001,0.1]\nmode choice [a, b]\np uniform 0,1"),
        ("a.yaml", "lr: [1e-3, 0.1]\nmode: [a, b]\np: {uniform: [0, 1]}"),
        ("a.yaml", "choice: {lr: [1e-3, 0.1], mode: [a, b]}\nuniform: {p: [0, 1]}"),
    ],
)
def test_every_spelling_of_a_space(name, text):
    Path(name).write_text(text)
    assert read_space(name) == {"choice": {"lr": [0.001, 0.1], "mode": ["a", "b"]}, "uniform": {"p": [0, 1]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nepochs choice [open('ran','w')]", "line 2: epochs needs a list of plain values"),
        ("epochs chioce [1]", "Did you mean 'choice'"),
        ("epsilon uniform 1", "needs a list"),
        ("epsilom choice [1]", "Did you mean 'epsilon'"),
        ("split_seed choice [1,2]", "cannot be searched"),
    ],
)
def test_a_bad_space_is_refused_and_never_run(small_shop, text, message):
    Path("a.hyper").write_text(text)
    with pytest.raises(InputError, match=message):
        recbole_mm.tune("UGT", small_shop, params_file="a.hyper", output_dir="search")
    assert [path.name for path in Path().iterdir()] == ["a.hyper"]


def naive_p_value(differences):
    """By integrating Student's density."""
    n = len(differences)
    t = abs(np.mean(differences)) / np.std(differences, ddof=1) * math.sqrt(n)
    scale = math.exp(math.lgamma(n / 2) - math.lgamma((n - 1) / 2)) / math.sqrt((n - 1) * math.pi)
    return 2 * integrate.quad(lambda x: scale * (1 + x * x / (n - 1)) ** (-n / 2), t, np.inf)[0]


def test_equal_models_are_called_different_no_more_than_chance_allows():
    random = np.random.default_rng(0)
    ease = random.random(200)  # users differ, and the models do not
    families = ({name: pd.Series(random.random(200) < ease).astype(float) for name in "abcde"} for _ in range(150))
    assert np.mean([min(holm for _, holm in _t_tests(family).values()) < 0.05 for family in families]) < 0.09
    assert _t_tests({"a": pd.Series(ease), "b": pd.Series(ease)}) == {"b": (1, 1)}


def test_a_comparison_from_its_runs_to_its_report(small_shop, count, train):
    shop = Path(shutil.copytree(small_shop, "data/demo"))
    content = shop / "items.jsonl"
    content.write_text(content.read_text().replace('"description": "', '"description": "<script>'))
    odd = "=1+1 <script> a_b & $c$"
    entries = [Entry(odd, "VBPR", {"learning_rate": 0.03}), "VBPR", "BPR", "Pop", "FREEDOM modalities=audio"]
    recbole_mm.tune("VBPR", shop, params_file={"reg_weight": [0.001, 0.1]}, output_dir="search", **QUICK)
    options = {"output_dir": "out", "seeds": 2, "searches": ["search"], "embedding_size": 16, **QUICK}
    comparison = recbole_mm.compare(entries, shop, **options)
    runs = comparison.runs["demo"]
    assert "no modality 'audio'" in comparison.failures[0]
    assert runs["BPR"][1].test == train("BPR", shop, seed=2, embedding_size=16).test

    table = pd.read_csv("out/results.csv").query("metric == 'ndcg@20'")
    users = [np.mean([np.load(r.folder / "per_user.npz")["ndcg@20"] for r in runs[label]], axis=0) for label in runs]
    raw = np.array([naive_p_value(users[0] - other) for other in users[1:]])
    holm = np.maximum.accumulate(np.sort(raw) * [3, 2, 1]).clip(max=1)[raw.argsort().argsort()]
    assert table["label"].tolist() == [f"'{odd}", "VBPR", "BPR", "Pop"]
    assert table["mean"].tolist() == pytest.approx([row.mean() for row in users], abs=1e-4)
    assert table["p_value"][1:].tolist() == pytest.approx(raw, rel=1e-5)
    assert table["p_holm"][1:].tolist() == pytest.approx(holm, rel=1e-5)
    assert table["gain"].iloc[0] == pytest.approx(table["mean"].iloc[0] / table["mean"][1:].max() - 1)

    page = Path("out/report.html").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") > 30
    assert page.count('class="plot"') == 4
    assert 'src="http' not in page
    assert r"=1+1 \textless{}script\textgreater{} a\_b \& \$c\$ & " in Path("out/results.tex").read_text()
    assert r"| =1+1 \<script\> a\_b \& \$c\$ |" in Path("out/results.md").read_text()

    fitted = count(run, "build_trainer")
    recbole_mm.compare(["Pop"], shop, output_dir="out", **QUICK)
    assert not fitted
    content.write_text(content.read_text().replace("wool", "felt"))
    recbole_mm.compare(["Pop"], shop, output_dir="out", **QUICK)
    assert len(fitted) == 1


def test_the_command_reports_cold_items_and_an_experiments_search(small_shop, capsys):
    Path("e.yaml").write_text(
        "entries: {UGT: , Near: ItemKNNCBF}\nsettings: {cold_share: 0.3}\nsearches: [{epsilon: [0, 1]}]"
    )
    assert main(["compare", "--experiment=e.yaml", f"--dataset={small_shop}", "--output_dir=out", "--epochs=1"]) == 0
    shown, page = capsys.readouterr().out, Path("out/report.html").read_text()
    assert "cold items, among themselves" in shown
    assert shown.count("Chance") == 3
    assert "Sensitivity of UGT" in page
    assert "Alignment of the modalities" in page
    assert len(json.loads(next(Path("out").glob("searches/*/*/search.json")).read_text())["trials"]) == 2


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["UGT", "BPR mask_at_test=train"], {}, "would not compare"),
        (["UGT", "BPR"], {"epsilom": 1}, "Did you mean 'epsilon'"),
        (["UGT", "UGT"], {}, "each once"),
    ],
)
def test_a_bad_comparison_is_refused_before_it_runs(small_shop, models, options, message):
    with pytest.raises(InputError, match=message):
        recbole_mm.compare(models, small_shop, output_dir="out", **options)
    assert not Path("out").exists()


@pytest.mark.parametrize("path", sorted(PROPERTIES.glob("experiment/*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_experiment_sets_only_what_its_models_have(path):
    plan = Plan.read(path.stem)
    assert [entry.label for entry in plan.entries] == list(read_yaml(path)["entries"])
    for entry in plan.entries:
        config = Settings(entry.model, "ml-100k", options=plan.options_of(entry, {}))
        assert all(config.knows(name) for space in plan.searches for name in space)
