"""Finds the image file of each item."""

import os
from collections.abc import Iterable
from pathlib import Path

from dataset_converters.errors import InputError

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")


def named_by_id(folder: Path, item_ids: Iterable[str]) -> list[Path | None]:
    """The file in `folder`, at any depth, whose name is each item's id."""
    if not folder.is_dir():
        raise InputError(f"There is no image folder {folder}. Check the path.")
    files = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    by_stem = {file.stem: file for file in reversed(files) if file.suffix.lower() in SUFFIXES}
    return [by_stem.get(item_id) for item_id in item_ids]


def at_paths(paths: Iterable[str], folders: list[Path]) -> list[Path | None]:
    """The file at each path, which is absolute or starts from one of `folders`."""

    def find(path: str) -> Path | None:
        candidates = (folder / path.replace("\\", "/") for folder in folders)
        return next(filter(os.path.isfile, candidates), None)

    return [find(path) for path in paths]
