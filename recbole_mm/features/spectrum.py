"""The built-in audio encoder, which needs no download."""

import numpy as np

from recbole_mm.data.audio import Sound

_RATE = 16_000
_FRAME = 1024
_BANDS = 64
_FLOOR = 1e-3  # of the mean power; anything quieter counts as nothing
_MEL_BREAK = 700  # Hz, where the mel scale turns from linear to logarithmic


class Spectrum:
    """The mean and the standard deviation over time of the level in each mel band, whatever the loudness."""

    batch_size = 8

    def prepare(self, contents: list[Sound]) -> np.ndarray:
        return np.stack(list(map(_summary, contents)))[:, None].astype(np.float32)

    def encode(self, prepared: np.ndarray) -> np.ndarray:
        return prepared


def _summary(sound: Sound) -> np.ndarray:
    from scipy.signal import spectrogram

    hertz, _, power = spectrogram(sound.at(_RATE), _RATE, "hann", _FRAME, _FRAME // 2)
    edges = np.geomspace(_MEL_BREAK, _MEL_BREAK + _RATE / 2, _BANDS, endpoint=False) - _MEL_BREAK
    bands = np.add.reduceat(power, hertz.searchsorted(edges))
    levels = np.log10(bands / max(bands.mean(), 1e-30) + _FLOOR)
    return np.concatenate([levels.mean(1) - levels.mean(), levels.std(1)])
