"""Lets the stages of reading run side by side. NumPy, Arrow and zlib release Python's lock."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(values: Iterator[T]) -> Iterator[T]:
    """The same values. Each is made in another thread while the one before is in use."""

    def advance() -> T | None:
        return next(values, None)

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(advance)
        while (value := coming.result()) is not None:
            coming = pool.submit(advance)
            yield value
