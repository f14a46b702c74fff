"""The run folder: settings, weights, id tables, metrics and log."""

import json
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_file, write_text

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Result:
    """What `result.json` holds, and where."""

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
    # With `cold_share`: the metrics of the cold items, by how they were ranked, and each test's chance level.
    cold: dict[str, dict[str, float]] = field(default_factory=dict)
    chance: dict[str, dict[str, float]] = field(default_factory=dict)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings, self.result = path / "settings.yaml", path / "result.json"
        self.best, self.last = path / "best.pt", path / "last.pt"
        self.ids, self.per_user = path / "ids.json", path / "per_user.npz"
        self.scores, self.catalogue = path / "scores.npz", path / "catalogue.npz"
        self.log, self.tensorboard = path / "log.txt", path / "tensorboard"

    @classmethod
    def new(cls, path: Path | str | None, model: str, dataset: str) -> "RunFolder":
        """A place for a run that has not started. Nothing is written yet."""
        name = f"{model}-{dataset}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        folder = cls(Path(path or Path("runs", name)).expanduser())
        if folder.settings.exists():
            raise InputError(f"{path} already holds a run. Go on with --resume={path}, or choose another --output_dir.")
        taken = [file for file in vars(folder).values() if file != folder.path and file.exists()]
        if taken:
            raise InputError(f"A run in {path} would overwrite {taken[0]}. Choose another --output_dir.")
        return folder

    @classmethod
    def existing(cls, path: Path | str) -> "RunFolder":
        folder = cls(Path(path).expanduser())
        if not folder.settings.is_file():
            raise InputError(f"{path} is not a run folder: it has no settings.yaml. Give the --output_dir of the run.")
        return folder

    def discard_stale(self) -> None:
        """Results that would describe other weights, and the drafts that a kill left."""
        for file in (
            self.result,
            self.scores,
            *map(self.per_user_of, ("test", "cold", "mixed")),
            *self.path.glob(".*.pt.*.tmp"),
        ):
            file.unlink(missing_ok=True)

    def write_ids(self, users: list[str], items: list[str]) -> None:
        tables = {"format_version": FORMAT_VERSION, "users": users, "items": items}
        write_text(self.ids, json.dumps(tables, ensure_ascii=False))

    def _read_json(self, path: Path) -> dict[str, Any]:
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is damaged ({error}). Copy it again, or train again.") from None
        if stored["format_version"] != FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later release. Upgrade recbole-mm.")
        return stored

    def read_ids(self) -> tuple[list[str], list[str]]:
        stored = self._read_json(self.ids)
        return stored["users"], stored["items"]

    def read_result(self) -> Result:
        stored = self._read_json(self.result)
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

    @contextmanager
    def logging(self, level: str) -> Iterator[None]:
        """Send this package's log to standard error and to the folder."""
        from recbole.utils.logger import RemoveColorFilter

        logger = logging.getLogger("recbole_mm")
        screen, file = logging.StreamHandler(), logging.FileHandler(self.log, encoding="utf-8")
        screen.setLevel(level)
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        file.addFilter(RemoveColorFilter())
        before = logger.level, logger.propagate, logger.handlers
        logger.propagate, logger.handlers = False, [screen, file]
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            file.close()
            logger.setLevel(before[0])
            logger.propagate, logger.handlers = before[1:]
