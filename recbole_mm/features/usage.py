"""Finds out which pretrained weights a run reads. Only the model knows, and asking for others would download them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_read: ContextVar[set[str]] = ContextVar("read")
_encoding_seconds: ContextVar[float] = ContextVar("encoding_seconds", default=0)


@contextmanager
def watching() -> Iterator[set[str]]:
    """A set that gathers the options, such as `image_encoder`, whose weights are used within the context."""
    token = _read.set(set())
    try:
        yield _read.get()
    finally:
        _read.reset(token)


def note(option: str) -> None:
    _read.get(set()).add(option)


def clock() -> float:
    """Seconds that stand still while content is encoded, which only the first of several runs has to do."""
    return time.perf_counter() - _encoding_seconds.get()


@contextmanager
def encoding() -> Iterator[None]:
    paused = clock()
    try:
        yield
    finally:
        _encoding_seconds.set(time.perf_counter() - paused)
