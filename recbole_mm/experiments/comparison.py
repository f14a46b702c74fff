"""Runs models x datasets x seeds on one split for each dataset."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataset_converters.errors import InputError
from recbole_mm.experiments.identity import cause_of, identity
from recbole_mm.experiments.plan import Entry, Plan
from recbole_mm.experiments.search import Search, Tuner
from recbole_mm.experiments.statistics import Score, scores_of
from recbole_mm.settings import Settings
from recbole_mm.training.run import run_in
from recbole_mm.training.run_folder import Result, RunFolder
from recbole_mm.training.shared import SharedData

_PROTOCOL = ("split_seed", "mask_at_test", "cold_share", "eval_args", "metrics", "topk", "data_path")


@dataclass
class Comparison:
    folder: Path
    plan: Plan
    runs: dict[str, dict[str, list[Result]]] = field(default_factory=dict)  # by dataset, then by label
    searches: list[Search] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)


def compare(
    models: Sequence[str | Entry] = (),
    datasets: Sequence[Path | str] | Path | str = "demo",
    *,
    output_dir: Path | str,
    seeds: int = 1,
    experiment: Path | str | None = None,
    searches: Sequence[Path | str] = (),
    config_files: Sequence[Path | str] = (),
    **options: Any,
) -> Comparison:
    """Run what `output_dir` does not hold yet, and write the tables and the report. The first entry is the proposal."""
    from recbole_mm.experiments.report import write_report

    plan = Plan.read(experiment) if experiment else Plan()
    files = plan.add([models] if isinstance(models, str) else models, config_files)
    if seeds < 1:
        raise InputError(f"seeds must be at least 1, not {seeds}.")
    comparison, data = Comparison(Path(output_dir), plan, searches=list(map(Search.read, searches))), SharedData()
    names = [datasets] if isinstance(datasets, Path | str) else datasets
    if len({Path(name).name for name in names}) < len(names):
        raise InputError("Two of the datasets have one name. Rename one.")
    # All settings are checked before the first run starts.
    for dataset, given in [(name, _entry_options(plan, name, files, options)) for name in names]:
        for entry in plan.entries:
            _run_entry(comparison, entry, dataset, files, given[entry.label], seeds, data)
        for space in plan.searches:
            first = plan.entries[0]
            config = Settings(first.model, dataset, files, given[first.label])
            folder = comparison.folder / "searches" / config["dataset"] / "-".join([*space, identity(config, data)])
            tuner = Tuner(first.model, dataset, files, given[first.label], space, folder, data)
            comparison.searches.append(tuner.search_with(None, None))
    if not comparison.runs:
        raise InputError(f"Every run failed. {comparison.failures[0]}")
    comparison.scores = [score for dataset, runs in comparison.runs.items() for score in scores_of(dataset, runs)]
    write_report(comparison)
    return comparison


def _entry_options(
    plan: Plan, dataset: Path | str, files: Sequence[Path | str], options: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each entry's options, by label. An option for all goes to those that have it."""
    bare = {name: value for name, value in options.items() if name in ("data_path", "cache_dir")}
    defaults = {entry.label: Settings(entry.model, dataset, files, bare, makes_data=False) for entry in plan.entries}
    for name in options:
        if not any(config.knows(name) for config in defaults.values()):
            next(iter(defaults.values())).check_known(name)
    chosen, configs = {}, {}
    for entry in plan.entries:
        own = {name: value for name, value in options.items() if defaults[entry.label].knows(name)}
        chosen[entry.label] = {"state": "WARNING", "seed": 1} | plan.options_of(entry, own)
        configs[entry.label] = Settings(entry.model, dataset, files, chosen[entry.label], makes_data=False)
    (first_label, first), *others = configs.items()
    for label, config in others:
        for name in _PROTOCOL:
            if config[name] != first[name]:
                raise InputError(
                    f"'{label}' has {name}={config[name]} and '{first_label}' has {first[name]}, so their figures "
                    f"would not compare. Give --{name} for all."
                )
    return chosen


def _run_entry(
    comparison: Comparison,
    entry: Entry,
    dataset: Path | str,
    files: Sequence[Path | str],
    options: dict[str, Any],
    seeds: int,
    data: SharedData,
) -> None:
    results, first = [], Settings(entry.model, dataset, files, options)
    name, model = first["dataset"], first["model"]
    for seed in range(first["seed"], first["seed"] + seeds):
        config = Settings(entry.model, dataset, files, options | {"seed": seed})
        try:
            folder = RunFolder(comparison.folder / "runs" / name / f"{model}-{seed}-{identity(config, data)}")
            done = folder.result.exists()
            results.append(folder.read_result() if done else run_in(folder, config, data))
        except OSError:
            raise
        except Exception as error:  # whatever the cause, the other entries are still worth running
            comparison.failures.append(f"{entry.label} on {name}, seed {seed}: {cause_of(error)}")
            print(comparison.failures[-1], file=sys.stderr)
            return
        folder.last.unlink(missing_ok=True)
        metric = config["valid_metric"].lower()
        outcome = f"valid {metric} {results[-1].valid.get(metric)}" + "  (done before)" * done
        print(f"{entry.label} on {name}, seed {seed}: {outcome}", file=sys.stderr)
    comparison.runs.setdefault(name, {})[entry.label] = results
