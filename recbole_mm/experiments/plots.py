"""The report's figures, as SVG."""

import hashlib
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from recbole_mm.experiments.plan import Plan
from recbole_mm.experiments.search import Search
from recbole_mm.experiments.statistics import Score
from recbole_mm.features.cache import Cache
from recbole_mm.runs.folder import Result

_STYLE: Any = {
    "text.parse_math": False,  # labels are the user's text
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}
_LINKED_PAIRS = 60


class Plot(NamedTuple):
    title: str
    note: str
    svg: bytes


class Plots(list[Plot]):
    """The figures of one dataset. An entry has the same colour in all of them."""

    def __init__(self, labels: Sequence[str]) -> None:
        shades = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])
        self.colours = dict(zip(labels, cycle(shades)))

    @contextmanager
    def _figure(self, title: str, note: str, panels: int, columns: int, *, legend: bool = True) -> Iterator[list[Any]]:
        rows, stream = -(-panels // columns), io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            figure = Figure((min(12, 5 * min(panels, columns) + 2 * legend), 3.3 * rows), layout="constrained")
            yield [figure.add_subplot(rows, min(panels, columns), panel + 1) for panel in range(panels)]
            if legend:
                swatches = [matplotlib.patches.Patch(color=colour) for colour in self.colours.values()]
                figure.legend(
                    swatches,
                    list(self.colours),
                    loc="outside right upper",
                    frameon=False,
                    ncols=1 + len(swatches) // 17,
                )
            figure.savefig(stream, format="svg", metadata={"Date": None})
        self.append(Plot(title, note, stream.getvalue()))

    def learning(self, runs: Mapping[str, Sequence[Result]], metric: str) -> None:
        note = "Left: the first seed. Right: the mean over seeds; time is that of all epochs and validations."
        with self._figure("Learning curves, and accuracy against time", note, 2, 2) as (curves, cost):
            for label, results in runs.items():
                points = np.array([(row["epoch"], row[metric]) for row in results[0].history if metric in row])
                curves.plot(*points.reshape(-1, 2).T, color=self.colours[label], marker="o" * (len(points) == 1))
                seconds = np.mean([sum(map(sum, result.seconds.values())) for result in results])
                accuracy = np.mean([result.test[metric] for result in results])
                cost.scatter(max(seconds, 0.01), accuracy, color=self.colours[label], s=50)
            curves.set(xlabel="epoch", ylabel=f"validation {metric}")
            cost.set(xlabel="seconds of training", ylabel=f"test {metric}", xscale="log")
            cost.xaxis.set_major_formatter("{x:g}")
            cost.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
            cost.xaxis.set_minor_locator(matplotlib.ticker.NullLocator())

    def groups(self, by_item: pd.DataFrame, by_user: pd.DataFrame, k: int) -> None:
        note = "Groups are by the number of training interactions. Left: the share of test pairs that were found."
        with self._figure("By item popularity and by user activity", note, 2, 2) as panels:
            for axes, table, name in zip(panels, (by_item, by_user), ("an item", "a user"), strict=True):
                self._bars(axes, table)
                axes.set(xlabel=f"interactions of {name}", ylabel=f"test recall@{k}")

    def ablation(self, scores: Sequence[Score]) -> None:
        cells = pd.DataFrame([vars(score) for score in scores]).set_index(["metric", "label"])
        order = list(dict.fromkeys(score.metric for score in scores))
        means, spreads = (cells[name].astype(float).unstack().loc[order] for name in ("mean", "std"))
        with self._figure("Ablation", "Whiskers are one standard deviation over seeds.", 1, 1) as (axes,):
            axes.figure.set_figwidth(12)
            self._bars(axes, means, spreads.fillna(0))

    def sweep(self, plan: Plan, scores: Sequence[Score], metric: str) -> None:
        [(name, values)] = plan.sweep.items()
        numeric, lines = all(type(value) in (int, float) for value in values), dict[str, list[Score]]()
        for score in scores:
            if (score.test, score.metric) == ("test", metric):
                lines.setdefault(plan.swept.get(score.label, [score.label])[0], []).append(score)
        note = "Whiskers are one standard deviation over seeds. A dashed line is an entry that reads no content."
        with self._figure(f"Accuracy by {name}", note, 1, 1, legend=False) as (axes,):
            axes.figure.set_figwidth(8)
            for label, own in lines.items():
                style = {"label": label, "color": self.colours[own[0].label]}
                if own[0].label not in plan.swept:
                    axes.axhline(own[0].mean, linestyle="--", **style)
                    continue
                given = [plan.swept[score.label][1] for score in own]
                places, spreads = (
                    given if numeric else list(map(values.index, given)),
                    [score.std or 0 for score in own],
                )
                axes.errorbar(places, [score.mean for score in own], spreads, marker="o", capsize=2, **style)
            axes.set_xticks(values if numeric else range(len(values)), [Path(str(value)).name for value in values])
            axes.set(xlabel=name, ylabel=f"test {metric}")
            axes.figure.legend(loc="outside right upper", frameon=False)

    def _bars(self, axes: Any, table: pd.DataFrame, spreads: pd.DataFrame | None = None) -> None:
        labels, places = [label for label in self.colours if label in table], np.arange(len(table))
        for number, label in enumerate(labels):
            at, whiskers = (
                places + 0.8 * ((number + 0.5) / len(labels) - 0.5),
                None if spreads is None else spreads[label],
            )
            axes.bar(
                at, table[label], 0.8 / len(labels), color=self.colours[label], yerr=whiskers, error_kw={"lw": 0.8}
            )
        axes.set_xticks(places, table.index)

    def sensitivity(self, search: Search) -> None:
        trials = [trial for trial in search.trials if not trial.error]
        names = list(dict.fromkeys(name for trial in trials for name in trial.options))
        if not names:
            return
        note = "Each dot is a trial. The line joins the best trials at each value."
        with self._figure(f"Sensitivity of {search.model}", note, len(names), 3, legend=False) as panels:
            for axes, name in zip(panels, names, strict=True):
                having = [trial for trial in trials if name in trial.options]
                values = [trial.options[name] for trial in having]
                numeric = all(type(value) in (int, float) for value in values)
                scores = pd.Series(
                    [trial.valid[search.metric] for trial in having], values if numeric else map(str, values)
                )
                best = scores.groupby(level=0).agg("max" if search.bigger_is_better else "min")
                axes.plot(best.index, best, color="tab:blue")
                axes.scatter(scores.index, scores, s=14, color="tab:blue", alpha=0.6)
                axes.set(xlabel=name, ylabel=f"validation {search.metric}")
                if numeric and 0 < 50 * min(values) < max(values):
                    axes.set_xscale("log")
                    axes.xaxis.set_major_formatter("{x:g}")

    def alignment(self, vectors: Mapping[str, Mapping[str, np.ndarray]], cache: Path) -> None:
        """`vectors` holds two modalities of the same items, for each entry."""
        from sklearn.preprocessing import normalize

        note = (
            "t-SNE of two modalities of up to 500 items; lines link some items' pairs. The figure is the mean squared "
            "distance within a pair, before t-SNE. On raw vectors it mostly measures their scale; on unit vectors, "
            "2 means unrelated."
        )
        with self._figure("Alignment of the modalities", note, 2 * len(vectors), 4, legend=False) as panels:
            for (label, pair), raw_axes, unit_axes in zip(vectors.items(), panels[::2], panels[1::2], strict=True):
                raw = np.concatenate(list(pair.values()))
                for axes, kind, rows in ((raw_axes, "raw", raw), (unit_axes, "unit", normalize(raw))):
                    if kind == "raw" or not np.allclose(raw, rows, atol=1e-4):
                        points = np.stack(np.split(_tsne(rows, cache), 2), axis=1)
                    axes.add_collection(LineCollection(list(points[:_LINKED_PAIRS]), colors="0.6", linewidths=0.4))
                    for side, (name, marker) in enumerate(zip(pair, "*p", strict=True)):
                        axes.scatter(*points[:, side].T, s=9, marker=marker, label=name, linewidths=0)
                    distance = np.square(np.subtract(*np.split(rows, 2))).sum(1).mean()
                    axes.set_title(f"{label}\n{kind} vectors: distance {distance:.3g}")
                    axes.set_axis_off()
            panels[0].legend(markerscale=2)


def _tsne(rows: np.ndarray, folder: Path) -> np.ndarray:
    """It takes seconds, so it is kept for when the report is drawn again."""
    cache, key = Cache(folder, {"t-SNE": rows.shape}), hashlib.sha256(rows.tobytes()).digest()
    if not (known := cache.read([key])):
        from sklearn.manifold import TSNE

        tsne = TSNE(perplexity=min(30, len(rows) / 4), init="random", angle=0.8, random_state=0)
        cache.write(known := {key: tsne.fit_transform(rows)})
    return known[key]
