"""The five kinds of item content. Each has one entry for each of RecBole's item numbers."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from dataset_converters.media import IMAGE_FORMATS, MIN_SIDE
from dataset_converters.vectors import Vectors
from recbole_mm.data.audio import Sound, read_sound
from recbole_mm.data.video import sample_frames
from recbole_mm.options import Options

MAX_DECODED_PIXELS = 64_000_000
MAX_ASPECT = 8
DECODED_SIDE = 640  # large JPEGs decode faster at a fraction of their size, but not below this


class _Remembering:
    @cached_property
    def memo(self) -> dict[Any, Any]:
        """What has been computed from this content, so that runs which share it do so once."""
        return {}


class _Listed(_Remembering):
    entries: list[Any]

    @property
    def present(self) -> np.ndarray:
        return np.array(list(map(bool, self.entries)))


@dataclass(frozen=True)
class Texts(_Listed):
    entries: list[str]  # "" where there is none

    @classmethod
    def joined(cls, fields: Iterable[list[str]]) -> "Texts":
        return cls(["", *(" ".join(filter(None, parts)).strip() for parts in zip(*fields, strict=True))])

    def digest(self, item: int) -> bytes:
        return hashlib.sha256(self.entries[item].encode(errors="replace")).digest()

    def load(self, item: int) -> str:
        return self.entries[item]


@dataclass(frozen=True)
class Files(_Listed):
    entries: list[Path | None]

    def digest(self, item: int) -> bytes:
        if item not in self.memo:
            try:
                self.memo[item] = file_digest(Path(str(self.entries[item])))
            except OSError:
                return bytes(32)  # `load` fails too, and the item is reported there
        return self.memo[item]


def file_digest(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


class Images(Files):
    def load(self, item: int) -> Image.Image | None:
        """Upright RGB on white; None if the file is not a usable image."""
        try:
            with Image.open(str(self.entries[item]), formats=IMAGE_FORMATS) as file:
                file.draft(None, (DECODED_SIDE, DECODED_SIDE))
                if file.width * file.height > MAX_DECODED_PIXELS:
                    return None
                file.load()
                with suppress(Exception):  # damaged EXIF does not spoil the pixels
                    ImageOps.exif_transpose(file, in_place=True)
                image = _to_rgb(file)
        except Exception:  # damaged files fail in each decoder's own way
            return None
        return _usable(image)


@dataclass(frozen=True)
class Videos(Files):
    frame_count: int

    def load(self, item: int) -> list[Image.Image] | None:
        frames = [_usable(frame) for frame in sample_frames(Path(str(self.entries[item])), self.frame_count)]
        return [frame for frame in frames if frame] if frames and all(frames) else None


@dataclass(frozen=True)
class Sounds(Files):
    """Sound files, or videos whose tracks are read."""

    seconds: int

    @classmethod
    def of(cls, files: Callable[[str], list[Path | None]], config: Options) -> "Sounds":
        """`files` gives each item's file of a kind. An item's own sound file comes before its video."""
        sounds = files("audio")
        if config["audio_from_video"]:
            sounds = [sound or video for sound, video in zip(sounds, files("video"), strict=True)]
        return cls([None, *sounds], config["audio_seconds"])

    def load(self, item: int) -> Sound | None:
        return read_sound(Path(str(self.entries[item])), self.seconds)


@dataclass(frozen=True)
class ReadyVectors(_Remembering):
    rows: np.ndarray  # zeros where there is none, until encoding fills those rows in place

    @classmethod
    def aligned(cls, vectors: Vectors, item_ids: list[str]) -> "ReadyVectors":
        numbers = pd.Index(item_ids).get_indexer(vectors.item_ids) + 1
        rows = np.zeros((len(item_ids) + 1, vectors.rows.shape[1]), np.float32)
        for span, block in vectors.blocks():
            rows[numbers[span]] = block
        rows[0] = 0  # it took the rows of unknown items
        return cls(rows)

    @cached_property
    def present(self) -> np.ndarray:
        return np.asarray(self.rows.any(axis=1))

    def digest(self, item: int) -> bytes:
        return hashlib.sha256(self.rows[item].data).digest()


Raw = Texts | Images | Videos | Sounds
Content = Raw | ReadyVectors


def vector_width(content: Content) -> int:
    """Of ready-made vectors, and 0 for raw content. A run stores this as the modality's kind."""
    return content.rows.shape[1] if isinstance(content, ReadyVectors) else 0


def _usable(image: Image.Image) -> Image.Image | None:
    short = min(image.size)
    if short < MIN_SIDE:
        return None
    if max(image.size) > MAX_ASPECT * short:
        # Scaling a thin strip up by its short side would exhaust memory.
        return ImageOps.fit(image, (min(image.width, MAX_ASPECT * short), min(image.height, MAX_ASPECT * short)))
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        image = Image.fromarray(_to_bytes(np.asarray(image, np.float64)))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_bytes(values: np.ndarray) -> np.ndarray:
    """32-bit pixels have no fixed range. It is taken as 0 to 1, 0 to 255, or else 0 to the brightest pixel."""
    values = np.nan_to_num(values, posinf=0, neginf=0).clip(min=0)
    peak = values.max()
    white = 255 if 16 < peak <= 255 else max(peak, 1)
    return (values * 255 / white).round().astype(np.uint8)
