"""A run's log and curves. Both are written at once, so that a full disk stops the run where it happens."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from recbole.utils.logger import RemoveColorFilter
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # the default prints a traceback and goes on


@contextmanager
def logging_to(path: Path, level: str) -> Iterator[None]:
    """Send this package's log to `path`, and from `level` up to standard error."""
    logger = logging.getLogger("recbole_mm")
    screen, file = logging.StreamHandler(), _LogFile(path, encoding="utf-8")
    screen.setLevel(level)
    file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    file.addFilter(RemoveColorFilter())
    before = logger.level, logger.propagate, logger.handlers
    logger.propagate, logger.handlers = False, [screen, file]
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]
        with suppress(OSError):  # each line was flushed, so this failure has been raised already
            file.close()


class Curves:
    """What RecBole's trainers use of TensorBoard's SummaryWriter, without its background thread."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{time.time_ns()}.{os.getpid()}"

    def add_scalar(self, name: str, value: float, step: int) -> None:
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=[{"tag": name, "simple_value": value}]))
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("ab") as stream:
            RecordWriter(stream).write(event.SerializeToString())

    def add_hparams(self, *args: Any) -> None:
        """settings.yaml holds them."""

    def flush(self) -> None:
        """Nothing is buffered."""


current_curves: ContextVar[Curves | None] = ContextVar("current_curves", default=None)


@contextmanager
def curves_to(folder: Path) -> Iterator[None]:
    """Trainers made inside this context write their curves to `folder`, in place of RecBole's log_tensorboard."""
    token = current_curves.set(Curves(folder))
    try:
        yield
    finally:
        current_curves.reset(token)
