"""Converts a folder in the layout of MMRec, LATTICE, LightGCN or MMSSL, keeping its published split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from dataset_converters import media
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.published_splits import read_split
from dataset_converters.table import read_interactions
from dataset_converters.tables.content import add_content
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.splits import with_validation

TERMS = "Those of the dataset's publisher; these copies state none."


def convert_mmrec(
    source: Path | str,
    out: Path | str,
    *,
    features: Mapping[str, Path | str] | None = None,
    items: Path | str | None = None,
    text: Sequence[str] | None = None,
    image_dir: Path | str | None = None,
    web: Web | None = None,
) -> dict[str, int]:
    """Convert a folder in the layout of MMRec, LATTICE, LightGCN or MMSSL, and keep its split.

    A relative path that is not found in the working folder is looked up in `source`.

    Args:
        source: The folder with `NAME.inter`, `train.json`, `train.txt` or `train_mat.npz`, or the `.inter` file itself.
        out: The dataset folder to write. Its last part is the dataset's name.
        features: A file of precomputed vectors for each modality. Files named `MODALITY_feat.npy` are found without
            this.
        items: A table with a row for each item.
        text: The columns of `items` to use as raw text, in place of `text_feat.npy`.
        image_dir: A folder of photos to use in place of `image_feat.npy`.
        web: How to download photos that `items` gives by address.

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
    used = {path.resolve() for path in vector_files.values()}
    for path in sorted(folder.glob("*.npy")):
        if path.resolve() not in used:
            raw.account.drop(f"file of vectors, {path.name}; to use it, give --feature NAME={path.name}", 1)
    folders = media.folders(locate(image_dir) if image_dir else None)
    add_content(raw, locate(items) if items else None, text, folders, vector_files, Layout(), web or Web(), flags=False)
    return write_folder(raw, Path(out))


def _read_split(source: Path) -> tuple[RawDataset, Path]:
    """The interactions, and the folder of the features."""
    found = [source] if source.is_file() else sorted(source.glob("*.inter"))
    if len(found) == 1:
        interactions = with_validation(read_interactions(found[0], Layout(split_column="x_label")))
        return RawDataset(found[0].name, interactions, terms=TERMS), found[0].parent
    if found or not (split := read_split(source)):
        raise InputError(
            f"{source} holds {len(found)} .inter files, and needs one, or else a train.json, train.txt or "
            "train_mat.npz. Name the dataset's folder, or its .inter file."
        )
    items = pd.DataFrame(index=pd.Index(map(str, range(split.n_items)), object))
    folder = split.folder.resolve()
    raw = RawDataset(split.name, split.interactions, items, terms=TERMS)
    return raw, folder.parent if folder.name.endswith("-core") else folder
