"""What a page shows of an item: the start of its text, and a small photo."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageOps

from dataset_converters.files import cache_folder
from recbole_mm.data.content import Content, Images, Texts
from recbole_mm.features.cache import Cache
from recbole_mm.features.pipeline import encode_all
from recbole_mm.options import Options

TITLE_CHARACTERS = 100
SIDE = 96


def of(content: Mapping[str, Content], n_items: int, config: Options) -> tuple[list[str], list[bytes]]:
    """A title and a JPEG for the padding and each item; either may be empty."""
    text, images = content.get("text"), content.get("image")
    return (
        list(map(_title, text.entries)) if isinstance(text, Texts) else [""] * (n_items + 1),
        _thumbnails(images, config) if isinstance(images, Images) else [b""] * (n_items + 1),
    )


def _title(text: str) -> str:
    return text if len(text) <= TITLE_CHARACTERS else text[: TITLE_CHARACTERS - 1] + "…"


def _thumbnails(images: Images, config: Options) -> list[bytes]:
    if "thumbnails" not in images.memo:
        cache = Cache(cache_folder(config["cache_dir"]), {"jpeg_side": SIDE})
        rows = encode_all(images, _Shrinker, cache, None)
        images.memo["thumbnails"] = [bytes(rows.get(item, b"")) for item in range(len(images.entries))]
    return images.memo["thumbnails"]


class _Shrinker:
    batch_size = 32

    def prepare(self, contents: list[Image.Image]) -> list[np.ndarray]:
        return list(map(_small_jpeg, contents))

    def encode(self, prepared: list[np.ndarray]) -> list[np.ndarray]:
        return prepared


def _small_jpeg(image: Image.Image) -> np.ndarray:
    stream = io.BytesIO()
    # A new image, so that none of the file's own metadata comes along.
    Image.fromarray(np.asarray(ImageOps.contain(image, (SIDE, SIDE)))).save(stream, "JPEG", quality=70)
    return np.frombuffer(stream.getvalue(), np.uint8)
