"""Reads the tables that have one row for each item or user."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from dataset_converters import media
from dataset_converters.downloads.photos import fetch_photos, is_address
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset
from dataset_converters.tables import columns, quantities
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table, plain_name, read_table
from dataset_converters.tables.rows import LIST_MARK

IMAGE = (
    *("image", "image_path", "image_file", "photo", "picture", "img", "poster"),
    *("image_url", "image_link", "image_src", "img_url", "im_url", "photo_url", "picture_url", "poster_url", "images"),
)
VIDEO = ("video", "video_path", "video_file", "clip")
TEXT = ("title", "name", "product_name", "description", "text", "keywords", "summary", "plot")
MAX_CATEGORY_CHARACTERS = 200
# Names that RecBole gives to the fields of interactions; an item or user field cannot share one.
_TAKEN = ("user_id", "item_id", "rating", "timestamp", "label")


def read_listing(path: Path, role: str, layout: Layout) -> tuple[Table, str]:
    """The table and its id column."""
    given, usual = (layout.item_column, columns.ITEM) if role == "item" else (layout.user_column, columns.USER)
    names = [*filter(None, [given]), *usual, "id"]
    table = read_table(path, names, encoding=layout.encoding)
    table = Table(path, table.cells.drop_duplicates())
    key = columns.id_column(table, role, names, None)
    table.refuse(table.cells[key].duplicated(), key, "is listed above with other values; keep one row")
    return table, key


def check_ids(table: Table, key: str, role: str, active: pd.Series) -> None:
    """Refuse a listing whose ids do not mean those of the interactions."""
    listed, active = table.cells[key], active.drop_duplicates()
    last = listed.tail(1)
    footer = last.str.lower().isin(["total", "totals", "grand total", "sum"]) & ~last.isin(active)
    table.refuse(footer, key, f"looks like a row of totals, not like one {role}; delete it")
    # A spreadsheet that drops leading zeros from one file would silently part items from their content.
    unpadded, known = {token.lstrip("0"): token for token in listed}, active.isin(listed)
    for unlisted in active[~known]:
        if unlisted.isdecimal() and unlisted.lstrip("0") in unpadded:
            raise InputError(
                f"{table.path} has the {role} '{unpadded[unlisted.lstrip('0')]}' where the interactions have "
                f"'{unlisted}'. Ids are text: spell them alike, with their leading zeros."
            )
    if not known.any():
        raise InputError(
            f"{table.path} lists no {role} of the interactions, such as '{active.iloc[0]}', under {key}. "
            f"Name the right column with --{role}-column."
        )


def add_users(raw: RawDataset, table: Table, key: str, layout: Layout) -> None:
    raw.users = _fields(table.cells.set_index(key), "user", [*_TAKEN, *raw.items], layout.lists)


def add_items(
    raw: RawDataset,
    table: Table,
    key: str,
    text: Sequence[str] | None,
    folders: Mapping[str, Path],
    layout: Layout,
    web: Web,
) -> None:
    found = {
        "image": table.find(IMAGE, layout.image_column),
        "video": table.find(VIDEO, layout.video_column),
    }
    paths = {kind: column for kind, column in found.items() if column}
    cells = table.cells.set_index(key, drop=False)
    if text is None:
        usual = filter(None, (table.find([name]) for name in TEXT))
        others = cells.drop(columns=list(paths.values()))
        text = [*usual, *(name for name in others if cells[name].str.len().max() > MAX_CATEGORY_CHARACTERS)]
    text_columns = list(dict.fromkeys(map(table.column, text)))
    raw.texts = cells[text_columns].rename(columns=_field_name)
    raw.items = _fields(cells.drop(columns=[key, *text_columns, *paths.values()]), "item", _TAKEN, layout.lists)
    for kind, column in paths.items():
        first = cells[column].map(lambda cell: cell.partition(LIST_MARK)[0])
        remote = first.map(is_address).astype(bool) & (kind == "image")
        starts = [*filter(None, [folders.get(kind)]), table.path.parent]
        raw.add_media(kind, first.index[~remote], media.at_paths(first[~remote], starts))
        if not raw.media[kind] and not remote.any() and kind not in folders:
            cause = f"is not a file in {table.path.parent}, nor is any other; give their folder with --{kind}s"
            table.refuse(table.cells[column] != "", column, cause)
        if remote.any():
            raw.images.update(fetch_photos(first[remote].to_dict(), web))


def add_folders(raw: RawDataset, folders: Mapping[str, Path]) -> None:
    """Files named by item id, for each kind that the items table did not give."""
    catalogue = raw.catalogue
    for kind, folder in folders.items():
        if not raw.media[kind]:
            raw.add_media(kind, catalogue, media.named_by_id(folder, catalogue, kind))
        if not raw.media[kind]:
            raise InputError(
                f"No {kind} in {folder} is named by an item id, such as {catalogue[0]}{media.SUFFIXES[kind][0]}. "
                f"Rename the files, or put their paths in a column '{kind}' of the items table."
            )


def _field_name(column: str) -> str:
    return re.sub(r"\W+", "_", column.lower()).strip("_")


def _fields(cells: pd.DataFrame, role: str, taken: Sequence[str], lists: Sequence[str]) -> pd.DataFrame:
    """The remaining columns as numbers, lists or one-line categories, under names that RecBole accepts."""
    fields = {}
    for column, values in cells.items():
        name = _field_name(column)
        name = f"{role}_{name}" if name in taken else name
        marks = re.compile(r"[|,;]" if plain_name(column) in map(plain_name, lists) else r"\|")
        if any(map(marks.search, values.unique())):
            fields[name] = values.map(
                {cell: tuple(filter(str.strip, marks.split(cell))) for cell in values.unique()}.get
            )
        elif quantities.is_numeric(values):
            fields[name] = quantities.as_numbers(values)
        else:
            fields[name] = values.map({cell: " ".join(cell.split()) for cell in values.unique()}.get)
    return pd.DataFrame(fields, index=cells.index)
