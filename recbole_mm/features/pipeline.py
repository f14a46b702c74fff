"""Runs an encoder over a catalogue: each distinct content once, in batches, decoding ahead of the model."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from recbole_mm.blocks import processes
from recbole_mm.data.content import Raw, Texts
from recbole_mm.features.cache import Cache

SAVE_EVERY_SECONDS = 10
DECODERS = min(os.cpu_count() or 1, 16)


class Encoder(Protocol):
    batch_size: int

    def prepare(self, contents: list[Any]) -> Any:
        """The work that can be done on another thread."""

    def encode(self, prepared: Any) -> Any:
        """An array for each item: the rows of one, or a list if their lengths differ."""


def encode_all(
    content: Raw, make_encoder: Callable[[], Encoder], cache: Cache, progress: str | None
) -> dict[int, np.ndarray]:
    """The output for each item that has readable content. The encoder is made only if there is work for it."""
    key_of = {item: content.digest(item) for item, entry in enumerate(content.entries) if entry}
    own = {key: item for item, key in key_of.items() if key[0] % processes.count() == processes.rank()}
    outputs = cache.read(own)
    todo = [item for key, item in own.items() if key not in outputs]
    if isinstance(content, Texts):
        todo.sort(key=lambda item: -len(content.entries[item]))  # similar lengths need little padding
    if any(content.load(item) is not None for item in todo):
        encoder = make_encoder()
        unsaved: dict[bytes, np.ndarray] = {}
        saved_at = time.monotonic()
        with tqdm(total=len(todo), desc=progress, unit=" items", disable=not progress, mininterval=1) as bar:
            for size, items, prepared in _prepared_batches(content, todo, encoder):
                if items:
                    batch = dict(zip((key_of[item] for item in items), encoder.encode(prepared), strict=True))
                    unsaved |= batch
                    outputs |= batch
                if time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
                    cache.write(unsaved)
                    unsaved, saved_at = {}, time.monotonic()
                bar.update(size)
        cache.write(unsaved)
    outputs = {key: output for share in processes.gathered(outputs) for key, output in share.items()}
    return {item: outputs[key] for item, key in key_of.items() if key in outputs}


def _prepared_batches(content: Raw, todo: list[int], encoder: Encoder) -> Iterator[tuple[int, list[int], Any]]:
    def prepare(batch: list[int]) -> tuple[int, list[int], Any]:
        loaded = {item: entry for item in batch if (entry := content.load(item)) is not None}
        return len(batch), list(loaded), encoder.prepare(list(loaded.values())) if loaded else None

    workers = 1 if isinstance(content, Texts) else DECODERS  # a tokeniser serves one thread
    ahead: deque[Future[tuple[int, list[int], Any]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(todo), encoder.batch_size):
            ahead.append(pool.submit(prepare, todo[start : start + encoder.batch_size]))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
