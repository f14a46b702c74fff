"""Writes a comparison's tables and its one page, from the run folders alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd

from dataset_converters.files import cache_folder
from recbole_mm.defaults import SYNTHETIC
from recbole_mm.experiments import efficiency, tables
from recbole_mm.experiments.outcome import Comparison
from recbole_mm.experiments.plots import Plots
from recbole_mm.ownership import OwnedFiles
from recbole_mm.pages import render
from recbole_mm.runs.arrays import open_arrays
from recbole_mm.runs.folder import Result, RunFolder
from recbole_mm.serving.stored_run import StoredRun
from recbole_mm.training.ranking import hits_in

FILES = ("results.csv", "results.md", "results.tex", "datasets.tex", "efficiency.csv", "trials.csv", "report.html")
CASE_USERS, CASE_ITEMS = 3, 10
ALIGNED_ENTRIES = 4  # t-SNE takes seconds for each
_GROUPS = 4


def write_report(comparison: Comparison, files: OwnedFiles) -> None:
    all_tables = [table for dataset in comparison.notes for table in tables_on(comparison, dataset)]
    costs = [{"dataset": name} | row for name, runs in comparison.runs.items() for row in efficiency.costs(runs)]
    files.write("efficiency.csv", tables.as_csv(costs))
    files.write("trials.csv", tables.as_csv(list(_trials(comparison))))
    files.write("datasets.tex", tables.as_latex(tables.across_datasets(comparison.scores, comparison.notes)))
    files.write("results.csv", tables.as_csv([asdict(score) for score in comparison.scores]))
    files.write("results.md", "\n".join(map(tables.as_markdown, all_tables)))
    files.write("results.tex", "\n".join(map(tables.as_latex, all_tables)))
    sections = [
        _section(comparison, dataset, runs) if (runs := comparison.runs.get(dataset)) else _means(comparison, dataset)
        for dataset in comparison.notes
    ]
    page = render("report.html", title=comparison.plan.title, failures=comparison.failures, sections=sections)
    files.write("report.html", page)


def tables_on(comparison: Comparison, dataset: str) -> list[tables.Table]:
    found = tables.tables_of([score for score in comparison.scores if score.dataset == dataset], comparison.notes)
    return found + ([efficiency.table(dataset, comparison.runs[dataset])] if dataset in comparison.runs else [])


def _trials(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for dataset, searches in comparison.tunings.items():
        for label, search in searches.items():
            for trial in search.trials:
                yield {
                    "dataset": dataset,
                    "label": label,
                    "options": " ".join(f"{name}={value}" for name, value in trial.options.items()),
                    f"valid {search.metric}": trial.valid.get(search.metric),
                    "chosen": trial is search.best,
                    **{name: getattr(trial, name) for name in ("best_epoch", "seconds", "cut", "error")},
                }


def _means(comparison: Comparison, dataset: str) -> dict[str, Any]:
    """The means over windows have no runs of their own to plot."""
    own = next(runs for name, runs in comparison.runs.items() if dataset.startswith(f"{name}, mean of"))
    found = tables_on(comparison, dataset)
    return {"title": _title(dataset, own), "tables": found, "plots": [], "cases": [], "facts": []}


def _title(dataset: str, runs: Mapping[str, Sequence[Result]]) -> str:
    return dataset + " (synthetic)" * next(iter(runs.values()))[0].source.startswith(SYNTHETIC)


def _section(comparison: Comparison, dataset: str, runs: Mapping[str, Sequence[Result]]) -> dict[str, Any]:
    stored = {label: StoredRun(results[0].folder) for label, results in runs.items()}
    first, scores = next(iter(stored.values())), [score for score in comparison.scores if score.dataset == dataset]
    plots, cases = Plots(list(runs)), []
    models = {results[0].model for results in runs.values()}
    if scores and comparison.plan.sweep:
        plots.sweep(comparison.plan, scores, first.settings["valid_metric"].lower())
    elif scores and (comparison.plan.ablation or len(models) < len(runs)):
        plots.ablation([score for score in scores if score.test == "test"])
    if scores:
        plots.learning(runs, first.settings["valid_metric"].lower())
    if first.folder.per_user.exists():
        lists = {label: [_lists(result) for result in results] for label, results in runs.items()}
        plots.groups(*_by_groups(first, lists))
        cases = _cases(stored, {label: seeds[0] for label, seeds in lists.items()})
    for search in comparison.searches:
        if search.dataset == dataset:
            plots.sensitivity(search)
    pairs = ((label, dict(islice(run.arrays("modalities").items(), 2))) for label, run in stored.items())
    plotted = dict(
        islice(((label, pair) for label, pair in pairs if sum(map(len, pair.values())) > 8), ALIGNED_ENTRIES)
    )
    if plotted:
        plots.alignment(plotted, cache_folder(first.settings["cache_dir"]))
    facts = [("Data, split, versions and hardware", _facts(first, next(iter(runs.values()))))]
    facts += [(f"Settings of {label}", run.settings) for label, run in stored.items()]
    return {
        "title": _title(dataset, runs),
        "tables": tables_on(comparison, dataset),
        "plots": plots,
        "cases": cases,
        "facts": facts,
    }


def _lists(result: Result) -> np.ndarray:
    """The tested users' lists, in RecBole's numbers."""
    with open_arrays(RunFolder(result.folder).per_user) as arrays:
        return arrays["top_items"] + 1


def _by_groups(run: StoredRun, lists: Mapping[str, list[np.ndarray]]) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    users = np.flatnonzero(run.test.getnnz(axis=1))
    relevant = run.test[users]
    item_groups = _grouped(run.train.getnnz(axis=0), run.train.getnnz(axis=0)[relevant.indices])
    user_groups = _grouped(*[run.train.getnnz(axis=1)[users]] * 2)
    by_item, by_user, k = {}, {}, 0
    for label, seeds in lists.items():
        top, k = np.hstack(seeds), seeds[0].shape[1]
        hits = hits_in(relevant, top)
        by_item[label] = (
            item_groups[top[hits]].value_counts() / item_groups[relevant.indices].value_counts() / len(seeds)
        )
        recall = pd.Series(hits.sum(1) / relevant.getnnz(axis=1) / len(seeds))
        by_user[label] = recall.groupby(user_groups, observed=True).mean()
    return pd.DataFrame(by_item).dropna(), pd.DataFrame(by_user), k


def _grouped(counts: np.ndarray, tested: np.ndarray) -> pd.Categorical:
    """Ranges of `counts` that hold similar shares of `tested`."""
    edges = np.unique([-1, *np.quantile(tested, np.arange(1, _GROUPS) / _GROUPS).astype(int), counts.max()])
    names = [f"{low + 1} to {high}" if low + 1 < high else str(high) for low, high in pairwise(edges)]
    return pd.cut(counts, edges, labels=names)


def _cases(stored: Mapping[str, StoredRun], lists: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    # An entry that left a modality out has stored nothing of it.
    run = max(stored.values(), key=lambda run: len(run.arrays("kinds")))
    users, cases = np.flatnonzero(run.test.getnnz(axis=1)), []
    for row in np.random.default_rng(0).permutation(len(users))[:CASE_USERS]:
        shelves = [("History", run.train[users[row]].indices), ("Test items", run.test[users[row]].indices)]
        shelves += [(label, top[row]) for label, top in lists.items()]
        cases.append(
            {
                "user": run.user_ids[users[row] - 1],
                "tested": {run.item_ids[item - 1] for item in shelves[1][1]},
                "shelves": [(name, [run.card(item) for item in items[:CASE_ITEMS]]) for name, items in shelves],
            }
        )
    return cases


def _facts(run: StoredRun, results: Sequence[Result]) -> dict[str, Any]:
    settings, result = run.settings, results[0]
    split = (
        "the dataset's own"
        if settings["benchmark_filename"]
        else f"{settings['eval_args']}, seed {settings['split_seed']}"
    )
    return {
        "source": result.source or "not recorded",
        **{name: f"{count:,}" for name, count in result.counts.items()},
        "train / valid / test": " / ".join(f"{part.nnz:,}" for part in (run.train, run.valid, run.test)),
        "split": split,
        "hidden at test": settings["mask_at_test"],
        "selected by": f"validation {settings['valid_metric']}",
        "seeds": ", ".join(str(result.seed) for result in results),
        **result.versions,
        "hardware": result.hardware,
    }
