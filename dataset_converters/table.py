"""Converts a user's own tables and photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from dataset_converters import media
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, check_modality_name, check_replaceable, write_folder
from dataset_converters.tables import columns, listings
from dataset_converters.tables.interactions import interactions_of, k_core, split_by_time
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table, read_table
from dataset_converters.vectors import read_vectors


def convert_table(
    interactions: Path | str,
    out: Path | str,
    *,
    items: Path | str | None = None,
    users: Path | str | None = None,
    text: Sequence[str] | None = None,
    image_dir: Path | str | None = None,
    video_dir: Path | str | None = None,
    features: Mapping[str, Path | str] | None = None,
    core: int = 0,
    layout: Layout | None = None,
    web: Web | None = None,
) -> dict[str, int]:
    """Write the dataset folder `out`, and return its counts. `core` is the k of a k-core filter."""
    check_replaceable(Path(out))
    layout = layout or Layout()
    raw = RawDataset(Path(interactions).name, k_core(read_interactions(Path(interactions), layout), core))
    if layout.split == "time":
        raw.interactions = split_by_time(raw.interactions)
    profiles = _listing(raw, Path(users), "user", layout) if users else None
    folders = media.folders(image_dir, video_dir)
    add_content(raw, items, text, folders, features or {}, layout, web or Web(), active_only=core > 1)
    if profiles:
        listings.add_users(raw, *profiles, layout)
    return write_folder(raw, Path(out))


def read_interactions(path: Path, layout: Layout) -> pd.DataFrame:
    names = [*columns.USER, *columns.ITEM, *filter(None, [layout.user_column, layout.item_column])]
    return interactions_of(read_table(path, names, encoding=layout.encoding), layout)


def add_content(
    raw: RawDataset,
    items: Path | str | None,
    text: Sequence[str] | None,
    folders: Mapping[str, Path],
    features: Mapping[str, Path | str],
    layout: Layout,
    web: Web,
    *,
    active_only: bool = False,
) -> None:
    if items:
        table, key = _listing(raw, Path(items), "item", layout)
        if active_only:
            table = Table(table.path, table.cells[table.cells[key].isin(raw.interactions["item_id"])])
        listings.add_items(raw, table, key, text, folders, layout, web)
    elif text:
        raise InputError("--text names columns of the items table. Give that table with --items.")
    listings.add_folders(raw, folders)
    for name, path in features.items():
        vectors = raw.vectors[check_modality_name(name)] = read_vectors(Path(path), list(raw.catalogue))
        if not raw.catalogue.isin(vectors.item_ids).any():
            raise InputError(f"{path} has no vector for any item, such as '{raw.catalogue[0]}'. Check its ids.")


def _listing(raw: RawDataset, path: Path, role: str, layout: Layout) -> tuple[Table, str]:
    table, key = listings.read_listing(path, role, layout)
    listings.check_ids(table, key, role, raw.interactions[f"{role}_id"])
    return table, key
