"""What each entry of a comparison cost."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from recbole_mm.experiments.tables import Cell, Table
from recbole_mm.runs.folder import Result

Runs = Mapping[str, Sequence[Result]]

_COLUMNS = {
    "parameters": ("Parameters", ",.0f"),
    "best_epoch": ("Best epoch", ".0f"),
    "seconds_an_epoch": ("Seconds an epoch", ",.2f"),
    "seconds_to_best": ("Seconds to the best epoch", ",.1f"),
    "peak_megabytes": ("Peak MB", ",.0f"),
}
_LEGEND = (
    "Means over the seeds, on {hardware}. Parameters are the trained ones. The seconds to the best epoch include "
    "building the model and validating, but not encoding the content; a content graph or an import counts for the "
    "first entry that needs it. Memory is the resident memory of the whole process, without a GPU's."
)


def costs(runs: Runs) -> list[dict[str, Any]]:
    """A row for each entry."""
    rows = []
    for label, results in runs.items():
        seeds = list(map(_cost, results))
        rows.append(
            {"label": label} | {name: round(float(np.mean([own[name] for own in seeds])), 3) for name in _COLUMNS}
        )
    return rows


def _cost(result: Result) -> dict[str, float]:
    epochs = result.seconds["epochs"]
    validations = sum(bool(entry.keys() - {"epoch", "loss"}) for entry in result.history[: result.best_epoch])
    to_best = sum(epochs[: result.best_epoch]) + sum(result.seconds["evaluations"][:validations])
    return result.cost | {
        "best_epoch": result.best_epoch,
        "seconds_an_epoch": sum(epochs) / max(len(epochs), 1),
        "seconds_to_best": result.cost["setup_seconds"] + to_best,
    }


def table(dataset: str, runs: Runs) -> Table:
    rows = [
        [Cell(row["label"]), *(Cell(format(row[name], spelling)) for name, (_, spelling) in _COLUMNS.items())]
        for row in costs(runs)
    ]
    hardware = " and ".join(dict.fromkeys(result.hardware for results in runs.values() for result in results))
    header = ["Model", *(title for title, _ in _COLUMNS.values())]
    return Table(f"{dataset}: efficiency", header, rows, _LEGEND.format(hardware=hardware))
