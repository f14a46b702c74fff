"""Keeps the newest sound run in service."""

import gc
import logging
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dataset_converters.errors import InputError, first_line
from recbole_mm.serving.server.metrics import Metrics
from recbole_mm.serving.server.served_run import ServedRun
from recbole_mm.serving.server.versions import Version, finished_runs
from recbole_mm.serving.stored_run import StoredRun

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0


class RunSwitch:
    """A batch reads `current` once, so each answer comes from one run. `problem` says why it is not the newest."""

    def __init__(self, source: Path, metrics: Metrics, model: str | None = None) -> None:
        self._source, self._metrics, self._model = source, metrics, model
        self._refused: dict[Version, str] = {}
        self._retired: weakref.WeakSet[StoredRun] = weakref.WeakSet()
        self._lacking: str | None = None  # what the first run turned out to lack, once it was in service
        self.problem: str | None = None
        first, problem = self._newest(None)
        if first is None:
            raise InputError(problem)
        self.current = first
        metrics.run_finished.set(first.version.finished)
        self._report(problem)

    @contextmanager
    def watching(self) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._watch, args=(stop,), name="run-switch", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _watch(self, stop: threading.Event) -> None:
        try:
            self.current.warm_up()  # the first run serves its users meanwhile, so that the start is quick
        except Exception as error:
            self._lacking = _describe(self.current.version.path, error)
            self._report(self._lacking)
        self._metrics.workers_ready.set(1)
        while not stop.wait(POLL_SECONDS):
            self._poll()

    def _poll(self) -> None:
        if self._retired:
            gc.collect()  # a run that has loaded its network refers to itself, and its files would stay mapped
        newest, problem = self._newest(self.current)
        if newest and newest is not self.current:
            self._retired.add(self.current.recommender.run)
            self.current, self._lacking = newest, None
            self._metrics.run_switches.inc()
            self._metrics.run_finished.set(newest.version.finished)
            logger.info(f"Switched to {newest.version.path}.")
        self._report(problem or self._lacking)

    def _newest(self, current: ServedRun | None) -> tuple[ServedRun | None, str | None]:
        """The newest run that opens, and what is wrong with the newest of all."""
        earlier, self._refused = self._refused, {}
        try:
            for version in map(Version.of, finished_runs(self._source)):
                if current and version == current.version:
                    break
                if version in earlier:
                    self._refused[version] = earlier[version]
                elif opened := self._open(version, warm=current is not None):
                    current = opened
                    break
                if current and version.path == current.version.path:
                    break  # what is in memory is newer than the runs that follow
        except Exception as error:  # the watch must outlive whatever happens to the folder
            self._refused = earlier
            return current, _describe(self._source, error)
        return current, next(iter(self._refused.values()), None)

    def _open(self, version: Version, *, warm: bool) -> ServedRun | None:
        try:
            run = ServedRun(version, self._model)
            if warm:
                run.warm_up()
            if Version.of(version.path) != version:
                raise InputError(f"{version.path} changed while it was read. Wait until it is written.")
        except Exception as error:  # a damaged file can raise anything
            self._refused[version] = _describe(version.path, error)
            self._metrics.runs_refused.inc()
            return None
        return run

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            logger.warning(f"{problem} Serving {self.current.version.path} meanwhile.")
        self.problem = problem
        self._metrics.run_problem.set(problem is not None)


def _describe(path: Path, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    return f"{path} cannot be read ({type(error).__name__}: {first_line(error)}). Copy it again."
