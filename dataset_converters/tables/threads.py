"""Lets the stages of reading run side by side. NumPy, Arrow and zlib release Python's lock."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(values: Iterator[T]) -> Iterator[T]:
    """The same values. Each is made in another thread while the one before is in use."""

    def advance() -> T | None:
        return next(values, None)

    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(advance)
        while (value := coming.result()) is not None:
            coming = pool.submit(advance)
            yield value
    finally:
        # After an error the garbage collector runs this, in any thread and under any lock. Waiting could deadlock.
        pool.shutdown(wait=False)
