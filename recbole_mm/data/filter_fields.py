"""Reads the item fields that lists can be filtered on, whether or not the model uses them."""

import logging
from collections.abc import Callable, Iterable
from operator import methodcaller
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.content_file import content_columns
from dataset_converters.errors import InputError
from dataset_converters.manifest import read_manifest
from dataset_converters.tables import arrays
from dataset_converters.tables.listings import MAX_LIST_BYTES
from recbole_mm.data.atomic import AtomicFile
from recbole_mm.options import Options, as_list
from recbole_mm.runs.field_index import FieldArrays, pack_categories, pack_numbers

logger = logging.getLogger(__name__)


def filter_fields(config: Options, item_ids: list[str]) -> dict[str, FieldArrays]:
    """The columns of the atomic item file, and the text fields that hold labels, such as a brand."""
    folder = Path(config["data_path"])
    path = folder / f"{config['dataset']}.item"
    fields = _atomic_fields(AtomicFile.read(path, config), config, item_ids) if path.is_file() else {}
    if (read_manifest(folder) or {}).get("text_fields"):
        stored = content_columns(folder)
        rows = arrays.places_in(item_ids, stored.item_ids)
        for name, cells in stored.texts.items():
            if name not in fields and _holds_labels(cells):
                is_list = pc.any(pc.match_substring(cells, "|")).as_py()
                split = methodcaller("split", "|") if is_list else None
                fields[name] = categories(arrays.picked(cells.combine_chunks(), rows), split)
    return fields


def categories(cells: pa.Array, split: Callable[[str], Iterable[str]] | None) -> FieldArrays:
    """The index of a column with a cell for each item."""
    encoded = cells.dictionary_encode()
    return pack_categories(encoded.dictionary.to_pylist(), encoded.indices.to_numpy(), split)


def _atomic_fields(file: AtomicFile, config: Options, item_ids: list[str]) -> dict[str, FieldArrays]:
    key = file.column(config["ITEM_ID_FIELD"])
    rows, fields = file.rows_of(key, item_ids), dict[str, FieldArrays]()
    for name, kind in file.types.items():
        if name in (key, config["image_field"]) or kind == "float_seq":
            continue
        cells = arrays.from_pandas(file.cells[name])
        if kind == "float":
            try:
                fields[name] = pack_numbers(np.append(file.values(name), np.nan)[rows])
            except InputError as error:  # the model did not read this column, so the run is still good
                logger.warning(f"Lists cannot be filtered on {name}. {error}")
        elif name not in as_list(config["text_fields"]) or _holds_labels(cells):
            split = methodcaller("split", file.seq_separator) if kind == "token_seq" else None
            fields[name] = categories(arrays.picked(cells, rows), split)
    return fields


def _holds_labels(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether the texts are short and shared by several items, as titles and descriptions are not."""
    sizes = np.asarray(pc.binary_length(cells))
    filled = sizes[sizes > 0]
    if not len(filled) or filled.mean() > MAX_LIST_BYTES / 2:
        return False
    return pc.count_distinct(cells.filter(sizes > 0)).as_py() <= len(filled) / 2
