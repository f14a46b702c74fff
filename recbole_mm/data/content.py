"""The four kinds of item content. Each has one entry for each of RecBole's item numbers."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dataset_converters.media import IMAGE_FORMATS, MIN_SIDE
from recbole_mm.data.video import sample_frames

MAX_DECODED_PIXELS = 64_000_000
MAX_ASPECT = 8
DECODED_SIDE = 640  # large JPEGs decode faster at a fraction of their size, but not below this


@dataclass(frozen=True)
class Texts:
    entries: list[str]  # "" where there is none

    def digest(self, item: int) -> bytes:
        return hashlib.sha256(self.entries[item].encode(errors="replace")).digest()

    def load(self, item: int) -> str:
        return self.entries[item]


@dataclass(frozen=True)
class Files:
    entries: list[Path | None]

    def digest(self, item: int) -> bytes:
        try:
            with Path(str(self.entries[item])).open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").digest()
        except OSError:
            return bytes(32)  # `load` fails too, and the item is reported there


class Images(Files):
    def load(self, item: int) -> Image.Image | None:
        """Upright RGB on white; None if the file is not a usable image."""
        try:
            with Image.open(str(self.entries[item]), formats=IMAGE_FORMATS) as file:
                file.draft(None, (DECODED_SIDE, DECODED_SIDE))
                if file.width * file.height > MAX_DECODED_PIXELS:
                    return None
                image = _to_rgb(ImageOps.exif_transpose(file))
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
class ReadyVectors:
    rows: np.ndarray  # zeros where there is none


Raw = Texts | Images | Videos
Content = Raw | ReadyVectors


def _usable(image: Image.Image) -> Image.Image | None:
    short = min(image.size)
    if short < MIN_SIDE:
        return None
    if max(image.size) > MAX_ASPECT * short:
        # Scaling a thin strip up by its short side would exhaust memory.
        return ImageOps.fit(image, (min(image.width, MAX_ASPECT * short), min(image.height, MAX_ASPECT * short)))
    return image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
