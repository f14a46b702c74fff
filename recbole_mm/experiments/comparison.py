"""Runs models x datasets x seeds on one split for each dataset."""

import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_folder, read_yaml
from dataset_converters.manifest import read_manifest
from dataset_converters.windows import earlier_windows
from recbole_mm.experiments import captions, report
from recbole_mm.experiments.failures import cause_of, check_single_process
from recbole_mm.experiments.outcome import Comparison
from recbole_mm.experiments.plan import Entry, Plan
from recbole_mm.experiments.search import Search, Tuner
from recbole_mm.experiments.statistics import scores_of
from recbole_mm.ownership import OwnedFiles, locked
from recbole_mm.registry import is_outside
from recbole_mm.runs.folder import Result, RunFolder
from recbole_mm.settings import Settings, find_model
from recbole_mm.training.identity import PROTOCOL, Identity, changed_encoders
from recbole_mm.training.run import run_in
from recbole_mm.training.shared import SharedData


@dataclass(frozen=True)
class _Job:
    """An entry on a dataset."""

    entry: Entry
    dataset: Path | str
    files: Sequence[Path | str]
    options: dict[str, Any]
    shared: set[str]  # the options given for all entries, of which this one may have no use for some

    def settings(self, *, makes_data: bool = True, **changes: Any) -> Settings:
        given = self.entry.model, self.dataset, self.files, self.options | changes
        return Settings(*given, makes_data=makes_data, may_be_idle=self.shared)


class _Window(NamedTuple):
    title: str  # of its tables
    note: str
    jobs: Sequence[_Job]


def compare(
    models: Sequence[str | type | Entry] = (),
    datasets: Sequence[Path | str] | Path | str = "demo",
    *,
    output_dir: Path | str,
    seeds: int | None = None,
    trials: int | Literal["all"] | None = None,
    windows: int = 1,
    experiment: Path | str | None = None,
    model: Sequence[str | type] | str | type = (),
    searches: Sequence[Path | str] = (),
    config_files: Sequence[Path | str] = (),
    **options: Any,
) -> Comparison:
    """Train several models on the same split, and write tables and a report that compare them.

    Runs that `output_dir` already holds are reused. An entry that fails is left out, and is listed in the result's
    `failures`.

    Args:
        models: The entries of the table. Each is an `Entry`, a model as in `train`, a text such as `"UGT lambda_c=0"`,
            or the path of a search's `best.yaml`. The others are tested against the first.
        datasets: The name or folder of a dataset, or a list of them.
        output_dir: The folder for the runs, the tables and `report.html`.
        seeds: How many times to train each entry. The seeds count up from 1, or from the setting `seed`. The default is
            the experiment's, or 1.
        trials: How many distinct points of its own search space each entry tries on each dataset, before the best one
            runs with all seeds. `"all"` tries each whole grid. The default is the experiment's, or 0.
        windows: On how many consecutive windows to compare. The first is the dataset's own split, which must have been
            made with `--holdout`. Each other one moves validation and the test back by one more span.
        experiment: The name of a ready-made experiment, such as `"ugt-ablation"`, or the path of your own. Its entries
            come before `models`.
        model: Your own models, if only the experiment or a `best.yaml` refers to them. Those files import nothing.
        searches: Output folders of `tune`, whose trials the report plots.
        config_files: YAML files of settings. A file that names a `model` applies to that model alone.
        **options: Settings for every entry that uses them, such as `epochs=50`.

    Returns:
        The scores, and the runs behind them.

    Raises:
        InputError: A setting is wrong, the entries would be evaluated differently, or every run failed.
    """
    check_single_process()
    for own in [model] if isinstance(model, str | type) else model:
        if not is_outside(find_model(own)):
            raise InputError(f"--model only imports a model of your own. Give {own} as an entry, with --models.")
    plan = Plan.read(experiment) if experiment else Plan()
    files = plan.add([models] if isinstance(models, str | type) else models, config_files)
    plan.seeds, plan.trials = plan.seeds if seeds is None else seeds, plan.trials if trials is None else trials
    _check_request(plan, windows, options)
    comparison = Comparison(Path(output_dir).expanduser(), plan, searches=list(map(Search.read, searches)))
    places = [datasets] if isinstance(datasets, Path | str) else datasets
    named = {Path(place).name: place for place in places}
    if len(named) < len(places):
        raise InputError("Two of the datasets have one name. Rename one.")
    # All settings are checked before the first run starts.
    jobs = [_jobs(plan, plan.entries_on(name, named), place, files, options) for name, place in named.items()]
    with locked(comparison.folder):
        outputs, data = OwnedFiles(comparison.folder, report.FILES), SharedData()
        datasets_windows = [_windows(on_dataset, windows, comparison.folder / "windows") for on_dataset in jobs]
        for of_dataset in datasets_windows:
            for window in reversed(of_dataset):  # window 0 comes last, as the searches use its data
                for job in window.jobs:
                    _run_entry(comparison, window.title, job, data)
            first = of_dataset[0].jobs[0]
            for space in plan.searches:
                tuner = _tuner(comparison.folder, first, space, data)
                with locked(tuner.folder):
                    comparison.searches.append(tuner.search_with(None, None))
        if not comparison.runs:
            raise InputError(f"Every run failed. {comparison.failures[0]}")
        for of_dataset in datasets_windows:
            _score(comparison, of_dataset)
        report.write_report(comparison, outputs)
    return comparison


def _check_request(plan: Plan, windows: int, options: Mapping[str, Any]) -> None:
    trials = 0 if plan.trials == "all" else plan.trials
    for name, number, least in (("seeds", plan.seeds, 1), ("windows", windows, 1), ("trials", trials, 0)):
        if not isinstance(number, int) or number < least:
            raise InputError(f"{name} must be at least {least}, not {number}.")
    if given := plan.sweep.keys() & options.keys():
        raise InputError(f"The experiment varies {given.pop()} itself. Leave it out.")
    files = [*plan.model_files, *(file for entry in plan.entries for file in entry.files)]
    if plan.trials and (tuned := [file.path for file in files if file.search]):
        raise InputError(f"{tuned[0]} comes from a search, which would add to its model's trials. Name the model.")


def _jobs(
    plan: Plan, entries: Sequence[Entry], dataset: Path | str, files: Sequence[Path | str], options: Mapping[str, Any]
) -> list[_Job]:
    """An option for all goes to the entries that use it, and is refused if none does."""
    shared = {*options, *plan.settings, *(name for path in files for name in read_yaml(Path(path)))}
    bare = {name: value for name, value in options.items() if name in ("data_path", "cache_dir")}
    defaults = [Settings(entry.model, dataset, (), bare, makes_data=False) for entry in entries]
    for name in options:
        if not any(config.knows(name) for config in defaults):
            defaults[0].check_known(name)
    jobs = []
    for entry, config in zip(entries, defaults, strict=True):
        known = {name: value for name, value in options.items() if config.knows(name)}
        chosen = {"state": "WARNING", "seed": 1} | plan.options_of(entry, known)
        jobs.append(_Job(entry, dataset, files, chosen, (shared | entry.file_options.keys()) - entry.options.keys()))
    configs = [job.settings(makes_data=False) for job in jobs]
    for name in sorted(shared):
        if (having := [config for config in configs if config.knows(name)]) and all(name in c.idle for c in having):
            raise InputError(having[0].idle[name])
    _check_comparable(jobs, configs, options)
    return jobs


def _check_comparable(jobs: Sequence[_Job], configs: Sequence[Settings], options: Mapping[str, Any]) -> None:
    # A search is often given few epochs, and its best.yaml must not hand that cap to one entry alone.
    capped = any("epochs" in job.entry.file_options and file.search for job in jobs for file in job.entry.files)
    for job, config in zip(jobs, configs, strict=True):
        for name in (*PROTOCOL, *["epochs"] * (capped and "epochs" not in options)):
            if config[name] != configs[0][name]:
                raise InputError(
                    f"'{job.entry.label}' has {name}={config[name]} and '{jobs[0].entry.label}' has "
                    f"{configs[0][name]}, so their figures would not compare. Give --{name} for all."
                )


def _windows(jobs: Sequence[_Job], number: int, parent: Path) -> list[_Window]:
    """The dataset's own split, and then the earlier ones."""
    config = jobs[0].settings(makes_data=False)
    name, source = config["dataset"], Path(config["data_path"])
    if number == 1:
        return [_Window(name, "", jobs)]
    windows = []
    for window, folder in enumerate([source, *earlier_windows(source, number - 1, parent.absolute())]):
        note = f"Window {window} is split {(read_manifest(folder) or {})['split']}."
        place = {"data_path": str(folder.parent)}
        moved = [replace(job, dataset=folder, options=job.options | place) for job in jobs]
        windows.append(_Window(f"{name}, window {window}" if window else name, note, moved))
    return windows


def _score(comparison: Comparison, windows: Sequence[_Window]) -> None:
    for title, note, _ in windows:
        if runs := comparison.runs.get(title):
            comparison.scores += scores_of(title, runs)
            notes = captions.notes(runs, comparison.entries[title], comparison.tunings.get(title, {}), comparison.plan)
            comparison.notes[title] = f"{note} {notes}".strip()
    if len(windows) > 1:
        title = f"{windows[0].title}, mean of {len(windows)} windows"
        if scores := scores_of(title, *(comparison.runs.get(window.title, {}) for window in windows)):
            comparison.scores += scores
            comparison.notes[title] = comparison.plan.note


def _run_entry(comparison: Comparison, name: str, job: _Job, data: SharedData) -> None:
    results, first, label, step = [], job.settings(), job.entry.label, "tuning"
    try:
        search, best_trial = _tune(comparison, name, job, data) if comparison.plan.trials else (None, None)
        for seed in range(first["seed"], first["seed"] + comparison.plan.seeds):
            config, step = job.settings(**search.best.options if search else {}, seed=seed), f"seed {seed}"
            folder = _folder_for(comparison.folder / "runs" / first["dataset"], config, data)
            done = folder.result.exists()
            results.append(_finish(folder, config, data, best_trial))
            metric = config["valid_metric"].lower()
            outcome = f"valid {metric} {results[-1].valid.get(metric)}" + "  (done before)" * done
            print(f"{label} on {name}, {step}: {outcome}", file=sys.stderr)
    except Exception as error:  # the other entries are still worth running
        comparison.failures.append(f"{label} on {name}, {step}: {cause_of(error)}")
        print(comparison.failures[-1], file=sys.stderr)
        return
    comparison.runs.setdefault(name, {})[label] = results
    comparison.entries.setdefault(name, []).append(job.entry)
    if search:
        comparison.tunings.setdefault(name, {})[label] = search


def _tune(comparison: Comparison, name: str, job: _Job, data: SharedData) -> tuple[Search, RunFolder]:
    """The trials within the budget, and the folder of the best trial so far, which is not yet tested."""
    tuner, trials = _tuner(comparison.folder, job, None, data), comparison.plan.trials
    if set(tuner.params) != {"choice"}:
        raise InputError("Its search space has a range, and equal budgets need lists of choices.")
    grid = tuner.params["choice"].values()
    number = math.prod(map(len, grid)) if trials == "all" else len(points := tuner.balanced_points(trials))
    print(f"{job.entry.label} on {name}: {number} trial{'s' * (number != 1)}", file=sys.stderr)
    with locked(tuner.folder):
        if trials == "all":
            search = tuner.search_with("exhaustive", None)
        else:  # the folder may hold a longer search
            search = tuner.search_with("balanced", trials)
            search = replace(search, trials=[trial for trial in search.trials if trial.options in points])
    return search, RunFolder(tuner.folder / "best")


def _finish(folder: RunFolder, config: Settings, data: SharedData, trial: RunFolder | None) -> Result:
    """A trial with these very settings needs only its test."""
    if trial and not folder.path.exists() and read_yaml(trial.settings) == config.resolved():
        with atomic_folder(folder.path) as draft:
            shutil.copytree(trial.path, draft, dirs_exist_ok=True)
    with locked(folder.path):
        if folder.result.exists():
            return folder.read_result()
        result = run_in(folder, config, data)
        folder.last.unlink(missing_ok=True)
        return result


def _folder_for(parent: Path, config: Settings, data: SharedData) -> RunFolder:
    """The run with this identity, finished or not, or else a place for it."""
    key = Identity.of(config, data.dataset(config)).key(config.resolved())
    name = f"{config['model']}-{config['seed']}-{key}"
    folders = (RunFolder(parent / (f"{name}-{number}" if number else name)) for number in count())
    return next(folder for folder in folders if not _has_moved_on(folder, config, key))


def _has_moved_on(folder: RunFolder, config: Settings, key: str) -> bool:
    """Whether its encoders have changed since, or it was resumed by hand with other settings."""
    identity = Identity.read(folder)
    if identity is None:
        return False
    return bool(changed_encoders(identity.encoders, config)) or identity.key(read_yaml(folder.settings)) != key


def _tuner(parent: Path, job: _Job, space: Mapping[str, Any] | None, data: SharedData) -> Tuner:
    """Of `space`, or of the model's own."""
    config = job.settings()
    name = "-".join([*(space or [config["model"]]), Identity.of(config, data.dataset(config)).key(config.resolved())])
    folders = (parent / "searches" / config["dataset"] / (f"{name}-{number}" if number else name) for number in count())
    tuners = (Tuner(lambda point: job.settings(**point), space, folder, data) for folder in folders)
    return next(tuner for tuner in tuners if not tuner.changes())
