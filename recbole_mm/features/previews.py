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
_ROOM = 10_000  # bytes; more than a picture of noise takes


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
        cache = Cache(cache_folder(config["cache_dir"]), {"thumbnails": SIDE})
        rows = encode_all(images, _Shrinker, cache, None)
        # A JPEG never ends with a zero.
        images.memo["thumbnails"] = [bytes(rows.get(item, b"")).rstrip(b"\0") for item in range(len(images.entries))]
    return images.memo["thumbnails"]


class _Shrinker:
    batch_size = 32

    def prepare(self, contents: list[Image.Image]) -> np.ndarray:
        rows = np.zeros((len(contents), _ROOM), np.uint8)
        for row, image in zip(rows, contents, strict=True):
            stream = io.BytesIO()
            # A new image, so that none of the file's own metadata comes along.
            small = ImageOps.contain(image, (SIDE, SIDE))
            Image.fromarray(np.asarray(small)).save(stream, "JPEG", quality=70)
            row[: stream.tell()] = stream.getbuffer()
        return rows

    def encode(self, prepared: np.ndarray) -> np.ndarray:
        return prepared
