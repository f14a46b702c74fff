"""Finds the image, video or sound file of each item."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from dataset_converters.errors import InputError

MIN_SIDE = 4  # an image with a shorter side is a placeholder
# Left to itself, Pillow also opens PostScript, by running it.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
SUFFIXES = {
    "image": (".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"),
    "video": (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv", ".mpg", ".mpeg", ".ogv", ".gif"),
    "audio": (".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".wma", ".mka"),
}
PLURALS = {"image": "images", "video": "videos", "audio": "audio"}  # each kind's flag, and its folder in a dataset


def folders(
    images: Path | str | None, videos: Path | str | None = None, audio: Path | str | None = None
) -> dict[str, Path]:
    return {kind: Path(folder) for kind, folder in zip(SUFFIXES, (images, videos, audio), strict=True) if folder}


def named_by_id(folder: Path, item_ids: Iterable[str], kind: str) -> list[Path | None]:
    """The file in `folder`, at any depth, whose name is each item's id."""
    if not folder.is_dir():
        raise InputError(f"There is no {kind} folder {folder}. Check the path.")
    files = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    by_stem = {file.stem: file for file in reversed(files) if file.suffix.lower() in SUFFIXES[kind]}
    return [by_stem.get(item_id) for item_id in item_ids]


def at_paths(paths: Iterable[str], folders: list[Path]) -> list[Path | None]:
    """The file at each path, which is absolute or starts from one of `folders`."""

    @cache  # variants share their photos
    def find(path: str) -> Path | None:
        candidates = (folder / path.replace("\\", "/") for folder in folders)
        return next(filter(os.path.isfile, candidates), None)

    return [find(path) if path else None for path in paths]
