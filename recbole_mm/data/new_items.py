"""Items that a model was not trained on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from dataset_converters.files import atomic_file, cache_folder
from recbole_mm.data.content import Content, ReadyVectors, Sounds, Texts
from recbole_mm.data.fields import Field
from recbole_mm.options import Options

_TONE_RATE = 16_000


@dataclass(frozen=True)
class NewItems:
    """Entry 0 of each modality and field is padding, as in a dataset."""

    ids: list[str]
    content: dict[str, Content]
    fields: dict[str, Field]

    @classmethod
    def of(cls, ids: list[str], content: dict[str, Content], fields: dict[str, Field], config: Options) -> "NewItems":
        """The padding gets stand-in content, so that encoders run even if no new item has their modality."""
        padded = {
            name: ReadyVectors(np.vstack([np.ones_like(modality.rows[:1]), modality.rows[1:]]))
            if isinstance(modality, ReadyVectors)
            else Texts(["item", *modality.entries[1:]])
            if isinstance(modality, Texts)
            else replace(modality, entries=[_stand_in(modality, config), *modality.entries[1:]])
            for name, modality in content.items()
        }
        return cls(ids, padded, fields)


def _stand_in(modality: Content, config: Options) -> Path:
    name, write = ("tone.wav", _write_tone) if isinstance(modality, Sounds) else ("blank.gif", _write_blank)
    path = cache_folder(config["cache_dir"]) / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as stream:
            write(stream)
    return path


def _write_blank(stream: IO[bytes]) -> None:
    """A GIF is both an image and a video."""
    Image.new("RGB", (32, 32), "white").save(stream, "GIF")


def _write_tone(stream: IO[bytes]) -> None:
    """Silence would count as missing."""
    from scipy.io import wavfile

    wavfile.write(stream, _TONE_RATE, np.sin(np.arange(_TONE_RATE, dtype=np.float32)))
