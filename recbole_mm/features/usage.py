"""Finds out which pretrained weights a run reads. Only the model knows, and asking for others would download them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_read: ContextVar[set[str]] = ContextVar("read")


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
