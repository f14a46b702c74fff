"""Converts a user's own tables and photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from dataset_converters import columns, listings, media
from dataset_converters.errors import InputError
from dataset_converters.folder import Shop, check_modality_name, check_replaceable, write_folder
from dataset_converters.interactions import interactions_of, k_core, split_by_time
from dataset_converters.layout import Layout
from dataset_converters.tables import Table, read_table
from dataset_converters.vectors import read_vectors
from dataset_converters.web import Web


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
    shop = Shop(Path(interactions).name, k_core(read_interactions(Path(interactions), layout), core))
    if layout.split == "time":
        shop.interactions = split_by_time(shop.interactions)
    profiles = _listing(shop, Path(users), "user", layout) if users else None
    folders = media.folders(image_dir, video_dir)
    add_content(shop, items, text, folders, features or {}, layout, web or Web(), sold_only=core > 1)
    if profiles:
        listings.add_users(shop, *profiles, layout)
    return write_folder(shop, Path(out))


def read_interactions(path: Path, layout: Layout) -> pd.DataFrame:
    names = [*columns.USER, *columns.ITEM, *filter(None, [layout.user_column, layout.item_column])]
    return interactions_of(read_table(path, names, encoding=layout.encoding), layout)


def add_content(
    shop: Shop,
    items: Path | str | None,
    text: Sequence[str] | None,
    folders: Mapping[str, Path],
    features: Mapping[str, Path | str],
    layout: Layout,
    web: Web,
    *,
    sold_only: bool = False,
) -> None:
    if items:
        table, key = _listing(shop, Path(items), "item", layout)
        if sold_only:
            table = Table(table.path, table.cells[table.cells[key].isin(shop.interactions["item_id"])])
        listings.add_items(shop, table, key, text, folders, layout, web)
    elif text:
        raise InputError("--text names columns of the items table. Give that table with --items.")
    listings.add_folders(shop, folders)
    for name, path in features.items():
        vectors = shop.vectors[check_modality_name(name)] = read_vectors(Path(path), list(shop.catalogue))
        if not shop.catalogue.isin(vectors.item_ids).any():
            raise InputError(f"{path} has no vector for any item, such as '{shop.catalogue[0]}'. Check its ids.")


def _listing(shop: Shop, path: Path, role: str, layout: Layout) -> tuple[Table, str]:
    table, key = listings.read_listing(path, role, layout)
    listings.check_ids(table, key, role, shop.interactions[f"{role}_id"])
    return table, key
