"""The run folder: settings, weights, id tables, metrics and log."""

import json
import secrets
import shutil
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_file, atomic_folder, write_text
from recbole_mm.runs import migrations
from recbole_mm.runs.version import FORMAT_VERSION, check_version, damaged

# Each kind of test, and the title of its table.
TESTS = {
    "test": "test",
    "known_users": "known users, items that are new to them",
    "with_repeats": "known users, all their items, repeats included",
    "new_users": "new users",
    "new_items": "items without an earlier event",
    "unmasked": "earlier items not hidden",
    "cold": "cold items, among themselves",
    "mixed": "cold items, among all items",
}


@dataclass(frozen=True)
class Result:
    """What a finished run reached, as `train` and `resume` return it and as its `result.json` holds it.

    Attributes:
        folder: The run folder.
        model: The model's name.
        dataset: The dataset's name.
        seed: The seed of training.
        counts: The numbers of `users`, `items` and `interactions`, without RecBole's padding.
        best_epoch: The epoch that was best on validation and was tested, counted from 1.
        valid: That epoch's validation metrics, by names such as `recall@20`.
        test: That epoch's test metrics.
        seconds: How long each of the `epochs` and each of the `evaluations` took.
        history: For each epoch, its number, its loss and its validation metrics.
        versions: The versions of recbole-mm, RecBole and torch.
        hardware: The CPU or GPU that trained.
        source: What the dataset was converted from.
        cold: With `cold_share`, the metrics of the cold items, ranked alone (`cold`) and among all items (`mixed`).
        chance: With `cold_share`, the recall that a random order would reach in each test.
        cold_by_neighbours: Whether cold items were scored by their content neighbours, because the model cannot
            encode an item.
        cold_users: For `valid` and `test`, how many users had no training row and were `folded_in` or got
            `popular` items.
        cut_off: Whether the cap on epochs ended the training, and not the validation.
        encoders: What gave the frozen features of each modality.
        breakdown: After a split by time or leave-one-out, the test metrics of `known_users`, `new_users` and
            `new_items`, and with nothing hidden, `with_repeats` or `unmasked`. A view without users is left out.
        breakdown_users: The number of users in each of these views.
        cost: The number of trained `parameters`, the `setup_seconds` that building the model took without encoding,
            and the `peak_megabytes` of the process's resident memory until the test.
        on_all_data: Whether nothing was held out, as in an update or a run's `refit` folder. There are then no
            metrics, and `best_epoch` is the one that the validation of the first run chose.
        updated_from: After `update`, the name of the earlier run.
        changes: After `update`, the numbers of `new_users`, `new_items`, `withdrawn_users` and `withdrawn_items`.
    """

    folder: Path
    model: str
    dataset: str
    seed: int
    counts: dict[str, int]
    best_epoch: int
    valid: dict[str, float]
    test: dict[str, float]
    seconds: dict[str, list[float]]
    history: list[dict[str, float]]
    versions: dict[str, str]
    hardware: str = ""
    source: str = ""
    cold: dict[str, dict[str, float]] = field(default_factory=dict)
    chance: dict[str, dict[str, float]] = field(default_factory=dict)
    cold_by_neighbours: bool = False
    cold_users: dict[str, dict[str, int]] = field(default_factory=dict)
    cut_off: bool = False
    encoders: dict[str, str] = field(default_factory=dict)
    breakdown: dict[str, dict[str, float]] = field(default_factory=dict)
    breakdown_users: dict[str, int] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)
    on_all_data: bool = False
    updated_from: str = ""
    changes: dict[str, int] = field(default_factory=dict)

    @property
    def tests(self) -> dict[str, dict[str, float]]:
        """The metrics of the test, of each view in `breakdown`, and of each test in `cold`."""
        found = {"test": self.test} | self.breakdown | self.cold
        return {name: found[name] for name in TESTS if found.get(name)}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings, self.result = path / "settings.yaml", path / "result.json"
        self.best, self.last = path / "best.pt", path / "last.pt"
        self.ids, self.per_user = path / "ids.json", path / "per_user.npz"
        self.identity, self.refit = path / "identity.json", path / "refit"
        self.log, self.tensorboard = path / "log.txt", path / "tensorboard"

    @classmethod
    def new(cls, path: Path | str | None, model: str, dataset: str) -> "RunFolder":
        """A place for a run that has not started. Nothing is written yet."""
        name = f"{model}-{dataset}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        return cls(Path(path or Path("runs", name)).expanduser())

    @classmethod
    def existing(cls, path: Path | str) -> "RunFolder":
        folder = cls(Path(path).expanduser())
        if not folder.settings.is_file():
            raise InputError(f"{path} is not a run folder: it has no settings.yaml. Give the --output_dir of the run.")
        if folder.ids.exists():
            folder.read_json(folder.ids)  # refuses a later format before its settings are misread
        return folder

    def served(self) -> "RunFolder":
        """The run that makes the lists: the refitted one within this folder, if there is one."""
        return RunFolder.existing(self.refit) if self.refit.exists() else self

    @property
    def scores(self) -> Path:
        return migrations.locate(self.path / "scores.safetensors")

    @property
    def catalogue(self) -> Path:
        return migrations.locate(self.path / "catalogue.safetensors")

    @property
    def results(self) -> list[Path]:
        """The files that describe the best weights."""
        return [self.result, self.scores, self.catalogue, *map(self.per_user_of, TESTS)]

    def check_unused(self) -> None:
        if self.settings.exists():
            raise InputError(
                f"{self.path} already holds a run. Go on with --resume={self.path}, or choose another --output_dir."
            )
        files = [*self.results, self.best, self.last, self.ids, self.identity, self.log, self.tensorboard, self.refit]
        if taken := next(filter(Path.exists, files), None):
            raise InputError(f"A run in {self.path} would overwrite {taken}. Choose another --output_dir.")

    def make_way(self) -> None:
        """Before training: keep a finished result as a run of its own, and clear what would describe other weights."""
        if self.result.exists():
            with atomic_folder(unused_path(self.path / "earlier")) as draft:
                for file in filter(Path.exists, [*self.results, self.best, self.settings, self.ids, self.identity]):
                    shutil.copyfile(file, draft / file.name)
                if self.refit.exists():
                    shutil.copytree(self.refit, RunFolder(draft).refit)
        if self.refit.exists():
            shutil.rmtree(self.refit)
        # The hidden files are drafts that a kill left.
        for file in (*self.results, *self.path.glob(".*.pt.*.tmp"), *self.path.glob(".*.safetensors.*.tmp")):
            file.unlink(missing_ok=True)

    def write_ids(self, users: list[str], items: list[str]) -> None:
        tables = {"format_version": FORMAT_VERSION, "users": users, "items": items}
        write_text(self.ids, json.dumps(tables, ensure_ascii=False))

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise damaged(path, str(error)) from None
        check_version(self.path, stored["format_version"])
        return stored

    def read_ids(self) -> tuple[list[str], list[str]]:
        stored = self.read_json(self.ids)
        return stored["users"], stored["items"]

    def read_result(self) -> Result:
        stored = self.read_json(self.result)
        return Result(self.path, **{key.name: stored[key.name] for key in fields(Result) if key.name in stored})

    def check_ids(self, users: list[str], items: list[str]) -> None:
        if self.read_ids() != (users, items):
            raise InputError(f"The dataset's ids have changed since {self.path} began. Restore it, or start a new run.")

    def per_user_of(self, test: str) -> Path:
        return self.per_user if test == "test" else self.path / f"per_user_{test}.npz"

    def write_per_user(self, table: dict[str, Any], test: str = "test") -> None:
        with atomic_file(self.per_user_of(test)) as stream:
            np.savez_compressed(stream, **table)

    def write_result(self, result: Result) -> None:
        values = {"format_version": FORMAT_VERSION} | asdict(result)
        del values["folder"]
        write_text(self.result, json.dumps(values, indent=1) + "\n")


def unused_path(stem: Path) -> Path:
    """The first of STEM-1, STEM-2 ... that does not exist."""
    return next(path for number in count(1) if not (path := stem.with_name(f"{stem.name}-{number}")).exists())
