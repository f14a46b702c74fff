"""Reads a table of new items as the content and fields that a run was trained on."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_converters.account import Account
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset
from dataset_converters.tables import arrays, listings, quantities
from dataset_converters.tables.frames import frame_table
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table
from dataset_converters.vectors import read_vectors
from recbole_mm.data.content import Content, Images, ReadyVectors, Sounds, Texts, Videos
from recbole_mm.data.fields import Field
from recbole_mm.data.filter_fields import categories
from recbole_mm.data.new_items import NewItems
from recbole_mm.options import as_list
from recbole_mm.registry import is_multi_modal
from recbole_mm.runs.field_index import FieldArrays, pack_numbers
from recbole_mm.serving.catalogue import Catalogue

logger = logging.getLogger(__name__)
_LIST_MARKS = re.compile("[|,;]")


def read_new_items(
    catalogue: Catalogue,
    source: Path | str | pd.DataFrame,
    folders: Mapping[str, Path],
    features: Mapping[str, Path | str],
    web: Web,
    id_column: str | None,
) -> tuple[NewItems, dict[str, FieldArrays]]:
    """The items as the model reads them, and their values of the fields to filter on."""
    run = catalogue.run
    config, kinds = run.config, run.arrays("kinds")
    if "audio" in folders and kinds.get("audio") != 0:
        raise InputError("The run was not trained on raw audio. Leave --audio out.")
    layout, account = Layout(items_id_column=id_column), Account()
    given = frame_table(source) if isinstance(source, pd.DataFrame) else Path(source)
    table, key = listings.read_listing(given, "item", layout, account=account, flags=True)
    path = table.path
    for reason, count in account.dropped.items():
        logger.warning(f"{path}: {count:,} {reason}.")
    if table.cells.empty:
        raise InputError(f"{path} has no row with a {key}. Give each new item an id.")
    table.refuse(table.cells[key].isin(catalogue.ids), key, "is in the catalogue already; delete the row")
    ids = table.cells[key].tolist()
    text = list(filter(None, (table.find([name]) for name in as_list(config["text_fields"]))))
    raw = RawDataset(path.name, pd.DataFrame({"user_id": [], "item_id": []}))
    listings.add_items(raw, table, key, text or None, folders, layout, web, flags=True)
    listings.add_folders(raw, folders)
    for name in features:
        if not kinds.get(name):
            raise InputError(f"The run was not trained on ready-made '{name}' vectors. Leave that --feature out.")
    by_kind: dict[str, Content] = {
        "text": Texts.joined([raw.texts[column].tolist() for column in raw.texts] or [[""] * len(ids)]),
        "image": Images([None, *map(raw.images.get, ids)]),
        "video": Videos([None, *map(raw.videos.get, ids)], config["frame_count"]),
        "audio": Sounds.of(lambda kind: list(map(raw.media[kind].get, ids)), config),
    }
    content = {
        name: _vectors(features.get(name), ids, int(width)) if width else by_kind[name] for name, width in kinds.items()
    }
    coding = config.model_class.field_values(run.trained) if is_multi_modal(config.model_class) else {}
    fields = {name: _field(table, name, values) for name, values in coding.items()}
    if not fields:
        blank = ~np.logical_or.reduce(
            [np.zeros(len(ids), bool), *(modality.present[1:] for modality in content.values())]
        )
        needs = [f"--feature {name}=FILE.npy" if width else name for name, width in kinds.items()]
        table.refuse(pd.Series(blank, table.cells.index), key, f"has nothing to rank it by; give {' or '.join(needs)}")
    return NewItems.of(ids, content, fields, config), _filter_fields(table, catalogue.filters.fields)


def _filter_fields(table: Table, stored: Mapping[str, FieldArrays]) -> dict[str, FieldArrays]:
    fields: dict[str, FieldArrays] = {}
    for name, field in stored.items():
        if (column := _column_of(table, name)) is None:
            continue
        if "numbers" in field:
            fields[name] = pack_numbers(quantities.numbers(table, column).to_numpy())
        else:
            fields[name] = categories(arrays.from_pandas(table.cells[column]), _entries if field["is_list"] else None)
    return fields


def _entries(cell: str) -> list[str]:
    """The run does not record whether its own table parted lists at commas too, so both readings count."""
    return [*cell.split("|"), *_LIST_MARKS.split(cell)]


def _column_of(table: Table, field: str) -> str | None:
    return table.find([field, field.removeprefix("item_")])


def _vectors(path: Path | str | None, ids: list[str], width: int) -> ReadyVectors:
    if path is None:
        return ReadyVectors(np.zeros((len(ids) + 1, width), np.float32))
    vectors = ReadyVectors.aligned(read_vectors(Path(path), ids), ids)
    if vectors.rows.shape[1] != width:
        raise InputError(f"{path} has {vectors.rows.shape[1]} numbers a row, and the run was trained on {width}.")
    return vectors


def _field(table: Table, name: str, values: list) -> Field:
    column, numeric = _column_of(table, name), isinstance(values[0], float)
    if column is None:
        return np.full(len(table.cells) + 1, np.nan) if numeric else [()] * (len(table.cells) + 1)
    if numeric:
        return np.append(np.nan, quantities.numbers(table, column))
    known, cells = set(values), (" ".join(cell.split()) for cell in table.cells[column])
    return [
        (),
        *(
            (cell,) if cell in known else tuple("_".join(part.split()) for part in _LIST_MARKS.split(cell))
            for cell in cells
        ),
    ]
