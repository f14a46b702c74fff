"""Converts a user's own tables and photos."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from dataset_converters import media
from dataset_converters.account import Account
from dataset_converters.downloads.web import Web
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.replacing import check_replaceable
from dataset_converters.tables import columns
from dataset_converters.tables.content import add_content, add_profiles
from dataset_converters.tables.interactions import interactions_of
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.log import read_log
from dataset_converters.tables.order_lines import OrderLines
from dataset_converters.tables.reading import read_table


def convert_table(
    interactions: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    items: Path | str | None = None,
    users: Path | str | None = None,
    text: Sequence[str] | None = None,
    image_dir: Path | str | None = None,
    video_dir: Path | str | None = None,
    audio_dir: Path | str | None = None,
    features: Mapping[str, Path | str] | None = None,
    core: int = 0,
    layout: Layout | None = None,
    web: Web | None = None,
) -> dict[str, int]:
    """Convert your own tables and photos to a dataset folder.

    Args:
        interactions: A table with a row for each interaction, and columns for the user and the item. It may be
            several files, or a folder of them.
        out: The dataset folder to write. Its last part is the dataset's name.
        items: A table with a row for each item, holding its text, photo and fields.
        users: A table with a row for each user, holding profile fields.
        text: The columns of `items` that are text. By default they are found by name and length.
        image_dir: A folder of photos named by item id, or the folder where the image column's paths start.
        video_dir: The same for videos.
        audio_dir: The same for sound files.
        features: A file of precomputed vectors for each modality, such as `{"audio": "audio.npy"}`.
        core: Keep only the users and items with at least this many interactions (the k-core).
        layout: Column names, the date format, the encoding and the split, where they are not the usual ones.
        web: How to download photos that `items` gives by address.

    Returns:
        The counts of users, items, interactions and content.

    Raises:
        InputError: A table cannot be read or lacks a needed column, or `out` holds something other than a dataset.
    """
    check_replaceable(Path(out))
    layout, account = layout or Layout(), Account()
    paths = list(map(Path, [interactions] if isinstance(interactions, Path | str) else interactions))
    read_items = partial(read_table, Path(items), [*columns.ITEM, "id"], encoding=layout.encoding) if items else None
    log = read_log(paths, layout, core, account, read_items)
    raw = RawDataset(log.rest.path.name, log.events, account=account)
    folders, rest = media.folders(image_dir, video_dir, audio_dir), OrderLines(log.rest, log.item_column)
    add_content(raw, items, text, folders, features or {}, layout, web or Web(), active_only=core > 1, log=rest)
    if users:
        add_profiles(raw, users, layout, [log.user_column])
    return write_folder(raw, Path(out))


def read_interactions(path: Path, layout: Layout) -> pd.DataFrame:
    names = [*columns.USER, *columns.ITEM, *filter(None, [layout.user_column, layout.item_column])]
    return interactions_of(read_table(path, names, encoding=layout.encoding), layout)
