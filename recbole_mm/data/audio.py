"""Takes the start of a sound file or of a video's track, with PyAV."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from recbole_mm.data.containers import SOUND_CONTAINERS, opened, pyav, read_errors

MAX_RATE = 48_000  # no encoder reads more
MIN_SECONDS = 0.1
SILENCE = 1e-4  # from the lowest sample to the highest, of a full scale of 2; three steps of 16-bit sound


class Sound(NamedTuple):
    samples: np.ndarray  # mono, from -1 to 1
    rate: int

    def at(self, rate: int) -> np.ndarray:
        from scipy.signal import resample_poly

        return resample_poly(self.samples, rate, self.rate).astype(np.float32)


def read_sound(path: Path, seconds: int) -> Sound | None:
    """The mean of the first track's channels; None if the file has no track that can be read, or only silence."""
    av, rate, length = pyav("audio"), MAX_RATE, 0
    blocks: list[np.ndarray] = []
    # A file that is damaged partway keeps the sound before that.
    with suppress(*read_errors(av)), opened(av, path, SOUND_CONTAINERS) as container:
        for frame in _frames(av, container):
            blocks.append(frame.to_ndarray().reshape(frame.samples, -1).mean(1))
            rate, length = frame.sample_rate, length + frame.samples
            if length >= seconds * rate:
                break
    if length < MIN_SECONDS * rate:
        return None
    samples = np.concatenate(blocks)[: seconds * rate]
    if not SILENCE < np.ptp(samples) < math.inf:  # also false for NaN
        return None
    return Sound(samples / max(np.abs(samples).max(), 1), rate)


def _frames(av: ModuleType, container: Any) -> Iterator[Any]:
    """As floats, with the channels interleaved."""
    stream = container.streams.audio[0]
    resampler = av.AudioResampler("flt", rate=MAX_RATE if stream.rate > MAX_RATE else None)
    for frame in container.decode(stream):
        yield from resampler.resample(frame)
    yield from resampler.resample(None)
