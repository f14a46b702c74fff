"""Searches a model's options on validation, and tests only the winner."""

import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any

import hyperopt
import numpy as np
from recbole.trainer import HyperTuning

from dataset_converters.errors import InputError
from dataset_converters.files import as_yaml, read_yaml, write_yaml
from recbole_mm.experiments import budget
from recbole_mm.experiments.failures import cause_of, check_single_process
from recbole_mm.experiments.spaces import Space, read_space
from recbole_mm.experiments.tables import as_csv
from recbole_mm.options import choice
from recbole_mm.ownership import LOCK, RECORD, OwnedFiles, locked
from recbole_mm.runs.folder import Result, RunFolder, unused_path
from recbole_mm.settings import Settings
from recbole_mm.training.identity import PROTOCOL, Identity, changed_encoders
from recbole_mm.training.run import run_in
from recbole_mm.training.shared import SharedData

ALGORITHMS = ("exhaustive", "balanced", "random", "bayes")
_USUAL_TRIALS = 30
_FILES = ("search.json", "trials.csv", "best.yaml")


@dataclass(frozen=True)
class Trial:
    """One point of a search, and how it did on the validation set.

    Attributes:
        options: The values that were tried.
        valid: The validation metrics of the best epoch.
        best_epoch: The number of that epoch.
        seconds: The time spent in training and validation.
        error: Why the trial failed, or an empty text.
        encoders: A digest of each pretrained encoder that the trial read.
        cut: Whether a balanced search ended it early, because it lagged far behind the leading trial.
    """

    options: dict[str, Any]
    valid: dict[str, float] = field(default_factory=dict)
    best_epoch: int = 0
    seconds: float = 0
    error: str = ""
    encoders: dict[str, str] = field(default_factory=dict)
    cut: bool = False


@dataclass(frozen=True)
class Search:
    """The record of a search, as `search.json` holds it.

    Attributes:
        model: The model's name.
        dataset: The dataset's name.
        metric: The validation metric by which trials are ranked.
        bigger_is_better: Whether the best trial has the highest value of that metric.
        identity: A digest of the settings, data and code, which a resumed search must match.
        trials: Every `Trial` so far. The property `best` gives the best one.
    """

    model: str
    dataset: str
    metric: str
    bigger_is_better: bool
    identity: str
    trials: list[Trial]

    @classmethod
    def read(cls, folder: Path | str) -> "Search":
        path = Path(folder, "search.json")
        try:
            stored = json.loads(path.read_bytes())
            return cls(**stored | {"trials": [Trial(**trial) for trial in stored["trials"]]})
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is not the record of a search ({error}). Give tune's --output_dir.") from None

    def loss(self, trial: Trial) -> float:
        return np.inf if trial.error else trial.valid[self.metric] * (-1 if self.bigger_is_better else 1)

    @property
    def best(self) -> Trial:
        return min(self.trials, key=self.loss)


@dataclass(frozen=True)
class Tuning:
    """What `tune` returns.

    Attributes:
        folder: The output folder.
        search: The record of all trials.
        result: The result of the best trial, with its test metrics.
    """

    folder: Path
    search: Search
    result: Result


def tune(
    model: str | type | None = None,
    dataset: Path | str | None = None,
    *,
    output_dir: Path | str,
    params_file: Path | str | Mapping[str, Any] | None = None,
    algo: str | None = None,
    max_evals: int | None = None,
    config_files: Sequence[Path | str] = (),
    **options: Any,
) -> Tuning:
    """Search a model's options on the validation set, and test only the best trial.

    Calling it again with the same `output_dir` resumes the search.

    Args:
        model: The model, as in `train`. The default is the one that `config_files` name, or else UGT.
        dataset: The dataset's name or folder. The default is the one that `config_files` name, or else `demo`.
        output_dir: The folder for the record of trials, the best run and `best.yaml`.
        params_file: The search space: a `.hyper` file, a YAML file, or a mapping such as `{"n_layers": [1, 2]}`. The
            default is the model's own space, without the options that you have set.
        algo: `"exhaustive"`, `"balanced"`, `"random"` or `"bayes"`. The default is bayes if the space has a range,
            balanced for the model's own space, and otherwise exhaustive.
        max_evals: The number of trials of a search that is not exhaustive. The default is 30.
        config_files: YAML files of settings for every trial.
        **options: Settings for every trial, such as `epochs=50`.

    Returns:
        The trials, and the test result of the best one.

    Raises:
        InputError: A setting or the space is wrong, the folder holds a different search, or every trial failed.
    """
    check_single_process()

    def settings(point: Mapping[str, Any]) -> Settings:
        return Settings(model, dataset, config_files, {"state": "WARNING", **options, **point})

    tuner = Tuner(settings, params_file, Path(output_dir).expanduser(), SharedData())
    if not any(tuner.params.values()):
        raise InputError(f"{tuner.config['model']} has no option left to search. Give a space with --params_file.")
    with locked(tuner.folder):
        search = tuner.search_with(algo, max_evals)
        winner = RunFolder(tuner.folder / "best")
        with locked(winner.path):
            if not winner.result.exists():
                run_in(winner, settings(search.best.options), tuner.data)
        return Tuning(tuner.folder, search, winner.read_result())


class Tuner(HyperTuning):
    """RecBole's HyperTuning with trials that are recorded, may fail, and never see the test set."""

    def __init__(
        self,
        settings: Callable[[Mapping[str, Any]], Settings],
        space: Path | str | Mapping[str, Any] | None,
        folder: Path,
        data: SharedData,
    ) -> None:
        """`settings` gives those of a point of the space."""
        self.settings, self.folder, self.data, self.config = settings, folder, data, settings({})
        self.has_own_space = space is None
        self.params: Space = budget.own_space(self.config) if space is None else read_space(space)
        for name in (name for options in self.params.values() for name in options):
            if name in (*PROTOCOL, "valid_metric", "model", "dataset"):
                raise InputError(f"{name} changes what is measured, so it cannot be searched.")
            self.config.check_known(name)
        self.key = Identity.of(self.config, data.dataset(self.config)).key(self.config.resolved())

    def changes(self) -> list[str]:
        """What makes the search that the folder holds another than this one."""
        if not (self.folder / "search.json").exists():
            return []
        search = Search.read(self.folder)
        if search.identity != self.key:
            return ["other settings or data, or other code"]
        read = {json.dumps(trial.encoders): trial for trial in search.trials if trial.encoders}.values()
        changed = (name for trial in read for name in changed_encoders(trial.encoders, self.settings(trial.options)))
        return [f"other weights in {name}" for name in changed]

    def _begin(self) -> Search:
        if changes := self.changes():
            raise InputError(f"{self.folder} holds a search with {changes[0]}. Choose another --output_dir.")
        if (self.folder / "search.json").exists():
            return Search.read(self.folder)
        if any(path.name not in (LOCK, RECORD) for path in self.folder.iterdir()):
            raise InputError(f"{self.folder} holds other files. Choose another --output_dir.")
        config, metric = self.config, self.config["valid_metric"].lower()
        return Search(config["model"], config["dataset"], metric, config["valid_metric_bigger"], self.key, [])

    def search_with(self, algo: str | None, max_evals: int | None) -> Search:
        """The caller has locked the folder."""
        self.search, self.files = self._begin(), OwnedFiles(self.folder, _FILES)
        is_grid = set(self.params) == {"choice"}
        usual = "bayes" if not is_grid else "balanced" if self.has_own_space else "exhaustive"
        self.kind = algo = choice({"algo": algo or usual}, "algo", ALGORITHMS)
        if algo == "balanced" and not is_grid:
            raise InputError("A balanced search takes only choices. Use --algo=random or bayes.")
        if algo == "exhaustive" and (not is_grid or max_evals):
            raise InputError("An exhaustive search takes only choices, and tries them all. Use --algo=random or bayes.")
        if max_evals is not None and max_evals < 1:
            raise InputError(f"max_evals must be at least 1, not {max_evals}.")
        super().__init__(
            None,
            params_dict=self.params,
            algo="random" if algo == "balanced" else algo,
            max_evals=max_evals or _USUAL_TRIALS,
        )
        self._record()
        self.run()
        if self.search.best.error:
            raise InputError(f"Every trial failed. The first: {self.search.trials[0].error}")
        return self.search

    def run(self) -> None:
        if self.kind == "balanced":
            for point in self.balanced_points(self.max_evals):
                self.trial(point)
            return
        if self.kind == "exhaustive":
            # RecBole draws the grid at random, and gives up after a run of repeats or of trials without progress.
            grid = self.params["choice"]
            for values in product(*grid.values()):
                self.trial(dict(zip(grid, values, strict=True)))
            return
        # The same seed and the same outcomes give the same points, so a search resumes by replaying its record.
        random = np.random.RandomState if hyperopt.__version__ < "0.2.6" else np.random.default_rng
        try:
            hyperopt.fmin(
                self.trial, self.space, self.algo, self.max_evals, rstate=random(self.config["seed"]), verbose=False
            )
        except hyperopt.exceptions.AllTrialsFailed:
            return

    def balanced_points(self, count: int) -> list[dict[str, Any]]:
        """The first is the model as it would run without a search, unless the user gave the space."""
        grid = self.params["choice"]
        first = {name: self.config[name] if self.has_own_space else values[0] for name, values in grid.items()}
        return list(islice(budget.balanced_points(grid, first, self.config["seed"]), count))

    def _is_hopeless(self, epoch: int, score: float) -> bool:
        if self.kind != "balanced" or not self.search.trials or (leader := self.search.best).error:
            return False
        pair = score, leader.valid[self.search.metric]
        behind, ahead = pair if self.search.bigger_is_better else pair[::-1]
        return ahead > 0 and budget.is_hopeless(epoch, behind / ahead, leader.best_epoch)

    def trial(self, params: dict[str, Any]) -> dict[str, Any]:
        point = json.loads(json.dumps(params))
        # hyperopt gives floats even for steps of a width or a count.
        point |= {name: int(point[name]) for name in self.params.get("quniform", ()) if point[name] % 1 == 0}
        trials = self.search.trials
        trial = next((trial for trial in trials if trial.options == point), None)
        if trial is None or trial.error:  # what made it fail may have passed
            self.search.trials[:] = [other for other in trials if other is not trial]
            trial = self._try(point)
            trials.append(trial)
            self._record()
            outcome = (
                f"failed: {trial.error}"
                if trial.error
                else f"{self.search.metric} {trial.valid[self.search.metric]:.4f}" + "  (cut)" * trial.cut
            )
            print(f"trial {len(trials)}  {self.params2str(point)}  {outcome}", file=sys.stderr)
        return {"loss": self.search.loss(trial), "status": hyperopt.STATUS_FAIL if trial.error else hyperopt.STATUS_OK}

    def _try(self, point: dict[str, Any]) -> Trial:
        """A trial runs in `current`, and is kept as `best` only while no other beats it."""
        current, marker = RunFolder(self.folder / "current"), self.folder / "current" / "trial.yaml"
        if not self._is_stopped_trial(current, marker, point):
            shutil.rmtree(current.path, ignore_errors=True)
            current.path.mkdir()
            write_yaml(marker, point)
        try:
            result = run_in(current, self.settings(point), self.data, test=False, gives_up=self._is_hopeless)
            seconds = round(sum(map(sum, result.seconds.values())), 1)
            identity = Identity.read(current)
            cut = result.cut_off and len(result.history) < self.settings(point)["epochs"]
            trial = Trial(
                point, result.valid, result.best_epoch, seconds, "", identity.encoders if identity else {}, cut
            )
        except Exception as error:  # the other trials are still worth running
            trial = Trial(point, error=cause_of(error))
        if self.search.loss(trial) < min(map(self.search.loss, self.search.trials), default=np.inf):
            marker.unlink()
            best = RunFolder(self.folder / "best")
            if best.result.exists():  # the tested winner of a narrower search
                best.path.rename(unused_path(self.folder / "earlier"))
            shutil.rmtree(best.path, ignore_errors=True)
            current.path.rename(best.path)
        shutil.rmtree(current.path, ignore_errors=True)
        return trial

    def _is_stopped_trial(self, current: RunFolder, marker: Path, point: dict[str, Any]) -> bool:
        identity = Identity.read(current) if marker.exists() and read_yaml(marker) == point else None
        return identity is not None and not changed_encoders(identity.encoders, self.settings(point))

    def _record(self) -> None:
        search = self.search
        self.files.write("search.json", json.dumps(asdict(search), indent=1) + "\n")
        rows = [
            {
                **trial.options,
                **trial.valid,
                "best_epoch": trial.best_epoch,
                "seconds": trial.seconds,
                "cut": trial.cut,
                "error": trial.error,
            }
            for trial in search.trials
        ]
        self.files.write("trials.csv", as_csv(rows))
        if search.trials and not search.best.error:
            config = self.settings(search.best.options)
            place = {name: config.resolved()[name] for name in ("model", "dataset", "data_path")}
            chosen = {name: value for name, value in config.given.items() if name not in ("state", *place)}
            self.files.write("best.yaml", as_yaml(place | chosen))
