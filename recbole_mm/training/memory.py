"""Measures the peak memory of one run among several in a process."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from recbole_mm.allocator import release_freed_memory

_SAMPLE_SECONDS = 0.05


@contextmanager
def watching_memory() -> Iterator[dict[str, float]]:
    """A dictionary whose `peak_megabytes` follows the resident memory of the process."""
    gc.collect()  # so that an earlier run in this process does not count
    release_freed_memory()
    process, done, cost = psutil.Process(), threading.Event(), {"peak_megabytes": 0.0}

    def sample() -> None:
        cost["peak_megabytes"] = max(cost["peak_megabytes"], process.memory_info().rss // 2**20)

    def watch() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            sample()

    sample()
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield cost
    finally:
        done.set()
        watcher.join()
