"""Adds what is known of the items and users to a log."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset, check_modality_name
from dataset_converters.tables import listings
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.order_lines import OrderLines, add_from_log
from dataset_converters.tables.reading import Table
from dataset_converters.vectors import read_vectors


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
    log: OrderLines | None = None,
    flags: bool = True,
) -> None:
    """`flags` says whether the command has the flags of `convert table`, so that a message may advise them."""
    if items:
        table, key = _listing(raw, Path(items), "item", layout, [log.item_column] if log else [], flags)
        listings.add_items(raw, table, key, text, folders, layout, web, active_only=active_only, flags=flags)
    elif log:
        add_from_log(raw, log, text, folders, layout, web)
    elif text:
        raise InputError("--text names columns of the items table. Give that table with --items.")
    listings.add_folders(raw, folders)
    for name, path in features.items():
        vectors = raw.vectors[check_modality_name(name)] = read_vectors(Path(path), list(raw.catalogue))
        if not raw.catalogue.isin(vectors.item_ids).any():
            raise InputError(f"{path} has no vector for any item, such as '{raw.catalogue[0]}'. Check its ids.")


def add_profiles(raw: RawDataset, users: Path | str, layout: Layout, log_names: Sequence[str] = ()) -> None:
    """`log_names` are the log's names for its column of user ids."""
    listings.add_users(raw, *_listing(raw, Path(users), "user", layout, log_names, flags=True), layout)


def _listing(
    raw: RawDataset, path: Path, role: str, layout: Layout, log_names: Sequence[str], flags: bool
) -> tuple[Table, str]:
    active = raw.interactions[f"{role}_id"].drop_duplicates()
    return listings.read_listing(path, role, layout, active, log_names=log_names, account=raw.account, flags=flags)
