"""Means and spreads over seeds, and paired t-tests over users."""

import gc
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from recbole.evaluator import smaller_metrics
from scipy import stats

from dataset_converters.errors import InputError
from recbole_mm.runs.arrays import open_arrays
from recbole_mm.runs.folder import TESTS, Result, RunFolder

LEVEL = 0.05


@dataclass(frozen=True)
class Score:
    """One cell of a comparison's table, and one row of `results.csv`.

    Attributes:
        dataset: The dataset's name, or with `windows` a title such as `"shop, window 1"` or
            `"shop, mean of 3 windows"`.
        test: Which test this is: `"test"`, or a key of a result's `breakdown` or `cold`.
        label: The entry's label.
        model: The entry's model.
        metric: The metric, such as `"recall@20"`.
        mean: Its mean over the seeds.
        std: Its standard deviation over the seeds, or None with one seed.
        seeds: The number of seeds.
        place: The entry's rank on this metric; 1 is the best.
        gain: For the first entry, its relative gain over the best of the others.
        p_value: The p-value of a paired t-test against the first entry, or None if there was no test.
        p_holm: That p-value after the Holm-Bonferroni correction.
        chance: What a random ranking would score, in a run with `cold_share`.
        cut_off: Whether the limit on epochs, and not early stopping, ended the training of any seed.
        by_neighbours: Whether cold-start items took their content neighbours' scores, because the model cannot encode a
            new item.
        windows: The number of windows over which each seed's figure is averaged.
    """

    dataset: str
    test: str
    label: str
    model: str
    metric: str
    mean: float
    std: float | None
    seeds: int
    place: int
    gain: float | None
    p_value: float | None
    p_holm: float | None
    chance: float | None
    cut_off: bool
    by_neighbours: bool
    windows: int = 1


def scores_of(dataset: str, *windows: Mapping[str, Sequence[Result]]) -> list[Score]:
    """Of several windows, the means of the entries and tests that all of them have."""
    scores = []
    for test in TESTS:
        tested = {
            label: results
            for label, results in windows[0].items()
            if all(label in runs and _metrics(runs[label][0], test) for runs in windows)
        }
        # A user recurs from window to window, so the figures of several are not independent.
        users = {label: _per_user(results, test) for label, results in tested.items() if len(windows) == 1}
        for metric in _metrics(next(iter(tested.values()))[0], test) if tested else ():
            values = {
                label: np.mean([[_metrics(run, test)[metric] for run in runs[label]] for runs in windows], axis=0)
                for label in tested
            }
            means = {label: float(np.mean(row)) for label, row in values.items()}
            sign = -1 if metric.partition("@")[0] in smaller_metrics else 1
            first, *others = means
            best_other = max((means[label] for label in others), key=lambda mean: sign * mean, default=0)
            tests = _t_tests({label: table[metric] for label, table in users.items() if metric in table})
            scores += [
                Score(
                    dataset,
                    test,
                    label,
                    results[0].model,
                    metric,
                    means[label],
                    float(np.std(values[label], ddof=1)) if len(results) > 1 else None,
                    len(results),
                    1 + sum(sign * other > sign * means[label] for other in means.values()),
                    sign * (means[first] / best_other - 1) if label == first and best_other else None,
                    tests[label][0] if label in tests else None,
                    tests[label][1] if label in tests else None,
                    results[0].chance.get(test, {}).get(metric) if len(windows) == 1 else None,
                    any(result.cut_off for runs in windows for result in runs[label]),
                    test in results[0].cold and results[0].cold_by_neighbours,
                    len(windows),
                )
                for label, results in tested.items()
            ]
    return scores


def _metrics(result: Result, test: str) -> dict[str, float]:
    return result.tests.get(test, {})


def _per_user(results: Sequence[Result], test: str) -> pd.DataFrame:
    """Each user's metrics, averaged over the seeds."""
    tables = []
    for path in (RunFolder(result.folder).per_user_of(test) for result in results):
        if not path.exists():
            return pd.DataFrame()
        with open_arrays(path) as arrays:
            tables.append(pd.DataFrame({name: arrays[name] for name in arrays if "@" in name}, arrays["user_id"]))
    return sum(tables[1:], tables[0]) / len(tables)


def _t_tests(users: Mapping[str, pd.Series]) -> dict[str, tuple[float, float]]:
    """Each other entry against the first: the two-sided p-value, as it is and after Holm's correction."""
    if len(users) < 2:
        return {}
    from statsmodels.stats.multitest import multipletests

    (name, first), *others = users.items()
    for label, other in others:
        if not other.index.equals(first.index):
            raise InputError(
                f"'{label}' and '{name}' were tested on different users. Give all entries the same filters."
            )
    with warnings.catch_warnings(action="ignore"):
        # Two entries that agree for every user leave the statistic undefined.
        raw = np.nan_to_num([stats.ttest_rel(first, other).pvalue for _, other in others], nan=1)
    gc.freeze()  # statsmodels collects all garbage in each call, which takes a while beside torch
    corrected = multipletests(raw, LEVEL, "holm")[1]
    gc.unfreeze()
    return {label: (float(p), float(holm)) for (label, _), p, holm in zip(others, raw, corrected, strict=True)}
