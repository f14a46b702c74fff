"""Items that a model was not trained on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from dataset_converters.files import atomic_file, cache_folder
from recbole_mm.data.content import Content, ReadyVectors, Texts
from recbole_mm.data.fields import Field
from recbole_mm.options import Options


@dataclass(frozen=True)
class NewItems:
    """Entry 0 of each modality and field is padding, as in a dataset."""

    ids: list[str]
    content: dict[str, Content]
    fields: dict[str, Field]

    @classmethod
    def of(cls, ids: list[str], content: dict[str, Content], fields: dict[str, Field], config: Options) -> "NewItems":
        """The padding gets stand-in content, so that encoders run even if no new item has their modality."""
        picture = _blank_picture(config)
        padded = {
            name: ReadyVectors(np.vstack([np.ones_like(modality.rows[:1]), modality.rows[1:]]))
            if isinstance(modality, ReadyVectors)
            else Texts(["item", *modality.entries[1:]])
            if isinstance(modality, Texts)
            else replace(modality, entries=[picture, *modality.entries[1:]])
            for name, modality in content.items()
        }
        return cls(ids, padded, fields)


def _blank_picture(config: Options) -> Path:
    path = cache_folder(config["cache_dir"]) / "blank.gif"  # both an image and a video
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as stream:
            Image.new("RGB", (32, 32), "white").save(stream, "GIF")
    return path
