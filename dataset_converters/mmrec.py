"""Converts a folder in MMRec's or LATTICE's layout, keeping its published split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from dataset_converters import media
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.table import read_interactions
from dataset_converters.tables import rows
from dataset_converters.tables.content import add_content
from dataset_converters.tables.json_tokens import json_object
from dataset_converters.tables.layout import Layout

TERMS = "Those of the dataset's publisher; these copies state none."
_JSON_PARTS = {"train": "train.json", "valid": "val.json", "test": "test.json"}


def convert_mmrec(
    source: Path | str,
    out: Path | str,
    *,
    features: Mapping[str, Path | str] | None = None,
    items: Path | str | None = None,
    text: Sequence[str] | None = None,
    image_dir: Path | str | None = None,
) -> dict[str, int]:
    """Convert a folder in MMRec's or LATTICE's layout, and keep its split.

    A relative path that is not found in the working folder is looked up in `source`.

    Args:
        source: The folder with `NAME.inter` or `train.json`, or the `.inter` file itself.
        out: The dataset folder to write. Its last part is the dataset's name.
        features: A file of precomputed vectors for each modality. Files named `MODALITY_feat.npy` are found without
            this.
        items: A table with a row for each item.
        text: The columns of `items` to use as raw text, in place of `text_feat.npy`.
        image_dir: A folder of photos to use in place of `image_feat.npy`.

    Returns:
        The counts of users, items, interactions and content.

    Raises:
        InputError: The split or a file cannot be read, or `out` holds something other than a dataset.
    """
    raw, folder = _read_split(Path(source))

    def locate(path: Path | str) -> Path:
        return Path(path) if Path(path).exists() else folder / path

    vector_files = {name: locate(path) for name, path in (features or {}).items()}
    named = {path.resolve() for path in vector_files.values()}
    given_raw = {"text": text, "image": image_dir}
    for path in sorted(folder.glob("*_feat.npy")):
        modality = path.stem.removesuffix("_feat")
        if path.resolve() not in named and not given_raw.get(modality):
            vector_files.setdefault(modality, path)
    folders = media.folders(locate(image_dir) if image_dir else None)
    add_content(raw, locate(items) if items else None, text, folders, vector_files, Layout(), Web(), flags=False)
    return write_folder(raw, Path(out))


def _read_split(source: Path) -> tuple[RawDataset, Path]:
    """The interactions, and the folder of the features."""
    found = [source] if source.is_file() else sorted(source.glob("*.inter"))
    if len(found) == 1:
        return RawDataset(
            found[0].name, read_interactions(found[0], Layout(split_column="x_label")), terms=TERMS
        ), found[0].parent
    found = found or sorted(source.glob("train.json")) or sorted(source.glob("*-core/train.json"))
    if len(found) != 1 or found[0].suffix != ".json":
        raise InputError(
            f"{source} holds {len(found)} .inter or train.json files. Name the dataset's folder, or its .inter file."
        )
    splits = found[0].parent.resolve()
    triples = [(*pair, part) for part, name in _JSON_PARTS.items() for pair in _json_pairs(splits / name)]
    raw = RawDataset(
        "LATTICE's JSON splits", pd.DataFrame(triples, columns=["user_id", "item_id", "split"]), terms=TERMS
    )
    return raw, splits.parent if splits.name.endswith("-core") else splits


def _json_pairs(path: Path) -> list[tuple[str, str]]:
    pairs = []
    for user, items in json_object(path, 1, path.read_text(encoding="utf-8-sig", errors="replace")).items():
        if not isinstance(items, list) or not all(rows.as_text(item).isdecimal() for item in items):
            raise InputError(f"{path} must map each user to a list of item numbers; user {user} has {str(items)[:60]}.")
        pairs += [(user, rows.as_text(item)) for item in items]
    if not pairs:
        raise InputError(f"{path} holds no interaction. All three parts of the split need some.")
    return pairs
