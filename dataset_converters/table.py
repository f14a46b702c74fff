"""Converts a user's own tables and photos."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dataset_converters import columns, images
from dataset_converters.errors import InputError
from dataset_converters.folder import Shop, check_modality_name, write_folder
from dataset_converters.tables import Table, read_table
from dataset_converters.vectors import read_vectors

MAX_CATEGORY_CHARACTERS = 200
# Names that RecBole gives to the fields of interactions; an item or user field cannot share one.
_TAKEN = ("user_id", "item_id", "rating", "timestamp", "label")


@dataclass(frozen=True)
class Layout:
    """How the tables are written, where that is not the usual way."""

    user_column: str | None = None
    item_column: str | None = None
    time_column: str | None = None
    rating_column: str | None = None
    split_column: str | None = None
    image_column: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8-sig"


def convert_table(
    interactions: Path | str,
    out: Path | str,
    *,
    items: Path | str | None = None,
    users: Path | str | None = None,
    text: Sequence[str] | None = None,
    image_dir: Path | str | None = None,
    features: Mapping[str, Path | str] | None = None,
    layout: Layout | None = None,
) -> dict[str, int]:
    """Write the dataset folder `out`, and return its counts."""
    layout = layout or Layout()
    shop = Shop(Path(interactions).name, _read_interactions(Path(interactions), layout))
    photos = Path(image_dir) if image_dir else None
    if items:
        _add_items(shop, Path(items), text, photos, layout)
    elif text:
        raise InputError("--text names columns of the items table. Give that table with --items.")
    if photos and not shop.images:
        shop.images = _found(shop.catalogue, images.named_by_id(photos, shop.catalogue))
        if not shop.images:
            raise InputError(
                f"No image in {photos} is named by an item id, such as {shop.catalogue[0]}.jpg. "
                "Rename the files, or put their paths in an 'image' column of the items table."
            )
    if users:
        table, key = _read_listing(Path(users), "user", columns.USER, layout.user_column, shop, layout)
        shop.users = _fields(table.cells.set_index(key), "user", [*_TAKEN, *shop.items])
    for name, path in (features or {}).items():
        vectors = shop.vectors[check_modality_name(name)] = read_vectors(Path(path), list(shop.catalogue))
        if not shop.catalogue.isin(vectors.item_ids).any():
            raise InputError(f"{path} has no vector for any item, such as '{shop.catalogue[0]}'. Check its ids.")
    return write_folder(shop, Path(out))


def _read_interactions(path: Path, layout: Layout) -> pd.DataFrame:
    names = [*columns.USER, *columns.ITEM, *filter(None, [layout.user_column, layout.item_column])]
    table = read_table(path, names, encoding=layout.encoding)
    rows = {
        "user_id": table.cells[columns.id_column(table, "user", columns.USER, layout.user_column)],
        "item_id": table.cells[columns.id_column(table, "item", columns.ITEM, layout.item_column)],
    }
    if table.cells.empty:
        raise InputError(f"{path} has a header and no rows. Give a row for each interaction.")
    if rating := table.find(columns.RATING, layout.rating_column):
        rows["rating"] = columns.numbers(table, rating)
    if time := table.find(columns.TIME, layout.time_column):
        rows["timestamp"] = columns.times(table, time, layout.date_format)
    if split := table.find(columns.SPLIT, layout.split_column):
        rows["split"] = columns.parts(table, split)
    return pd.DataFrame(rows)


def _read_listing(
    path: Path, role: str, usual: Sequence[str], given: str | None, shop: Shop, layout: Layout
) -> tuple[Table, str]:
    """A table with one row for each item or user, and its id column."""
    names = [*filter(None, [given]), *usual, "id"]
    table = read_table(path, names, encoding=layout.encoding)
    table = Table(path, table.cells.drop_duplicates())
    key = columns.id_column(table, role, names, None)
    table.refuse(table.cells[key].duplicated(), key, "is listed above with other values; keep one row")
    active = shop.interactions[f"{role}_id"]
    last = table.cells[key].tail(1)
    footer = last.str.lower().isin(["total", "totals", "grand total", "sum"]) & ~last.isin(active)
    table.refuse(footer, key, f"looks like a row of totals, not like one {role}; delete it")
    # A spreadsheet that drops leading zeros from one file would silently part items from their content.
    unpadded = {listed.lstrip("0"): listed for listed in table.cells[key]}
    for unlisted in active[~active.isin(table.cells[key])].unique():
        if unlisted.isdecimal() and unlisted.lstrip("0") in unpadded:
            raise InputError(
                f"{path} has the {role} '{unpadded[unlisted.lstrip('0')]}' where the interactions have "
                f"'{unlisted}'. Ids are text: spell them alike, with their leading zeros."
            )
    if not active.isin(table.cells[key]).any():
        raise InputError(
            f"{path} lists no {role} of the interactions, such as '{active.iloc[0]}', under {key}. "
            f"Name the right column with --{role}-column."
        )
    return table, key


def _add_items(shop: Shop, path: Path, text: Sequence[str] | None, photos: Path | None, layout: Layout) -> None:
    table, key = _read_listing(path, "item", columns.ITEM, layout.item_column, shop, layout)
    cells = table.cells.set_index(key, drop=False)
    image = table.find(columns.IMAGE, layout.image_column)
    if image:
        folders = [*filter(None, [photos]), path.parent]
        shop.images = _found(cells.index, images.at_paths(cells[image], folders))
        if not shop.images and not photos:
            cause = f"is not a file in {path.parent}, nor is any other; give the photos' folder with --images"
            table.refuse(table.cells[image] != "", image, cause)
    if text is None:
        usual = filter(None, (table.find([name]) for name in columns.TEXT))
        long = (name for name in cells if name != image and cells[name].str.len().max() > MAX_CATEGORY_CHARACTERS)
        text = [*usual, *long]
    text_columns = list(dict.fromkeys(map(table.column, text)))
    shop.texts = cells[text_columns].rename(columns=_field_name)
    shop.items = _fields(cells.drop(columns=[key, *text_columns, *filter(None, [image])]), "item", _TAKEN)


def _found(item_ids: pd.Index, files: list[Path | None]) -> dict[str, Path]:
    return {item_id: file for item_id, file in zip(item_ids, files, strict=True) if file}


def _field_name(column: str) -> str:
    return re.sub(r"\W+", "_", column.lower()).strip("_")


def _fields(cells: pd.DataFrame, role: str, taken: Sequence[str]) -> pd.DataFrame:
    """The remaining columns as numbers or one-line categories, under names that RecBole accepts."""
    fields = pd.DataFrame(index=cells.index)
    for column, values in cells.items():
        name = _field_name(column)
        fields[f"{role}_{name}" if name in taken else name] = (
            columns.as_numbers(values) if columns.is_numeric(values) else values.str.replace(r"\s+", " ", regex=True)
        )
    return fields
