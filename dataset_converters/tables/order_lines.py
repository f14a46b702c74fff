"""Takes items' text and photos from a flat table of orders, which repeats them in every row."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dataset_converters.downloads.web import Web
from dataset_converters.folder import RawDataset
from dataset_converters.tables import attachments, columns, quantities
from dataset_converters.tables.fields import field_name
from dataset_converters.tables.kernels import positions, series, strings
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.markup import plain_text
from dataset_converters.tables.reading import Table, plain_name


class OrderLines(NamedTuple):
    """The table of interactions, cut to the rows that count."""

    table: Table
    item_column: str


# Never `name`, `text`, `summary` or `note`: in a log they belong to a customer, an order or a review.
TEXT = (
    *("lineitem_name", "product_name", "item_name", "product_title", "item_title", "movie_title", "book_title"),
    *("title", "product", "item", "description", "product_description", "item_description"),
)
# These may belong to the row, as a review's title and photo do, so the rows must show that they are the item's.
_DOUBTFUL = {"title", "product", "item", "description", *attachments.IMAGE} - {
    *("product_image", "product_image_url", "item_image")
}
MIN_AGREEMENT = 0.7  # of an item's further rows with its most frequent spelling
MIN_VARIETY = 0.2  # distinct spellings for each item; `Mr` and `Gift order` have less


def add_from_log(
    raw: RawDataset, log: OrderLines, text: Sequence[str] | None, folders: Mapping[str, Path], layout: Layout, web: Web
) -> None:
    catalogue, (table, key) = raw.catalogue.astype(object), log

    def take(name: str, role: str, asked: bool) -> pd.Series | None:
        column = table.column(name) if asked else table.find([name])
        if not column or (column == key and not asked and name in _DOUBTFUL):
            return None
        counts = _spellings(log, column, catalogue)
        usual = counts.drop_duplicates("item")
        if not asked and (usual.empty or (name in _DOUBTFUL and not _of_the_item(counts, usual, name))):
            return None
        taken = raw.account.columns.get(table.path.name, {}).get(role, [])
        raw.account.took(table.path, role, dict.fromkeys([*taken, column]))
        return series(strings(usual["cell"]), catalogue[usual["item"]]).rename(column)

    texts = (take(name, "text", text is not None) for name in (TEXT if text is None else text))
    if found := {field_name(cells.name): plain_text(cells) for cells in texts if cells is not None}:
        raw.texts = pd.DataFrame(found).fillna("")
    named = {"image": layout.image_column, "video": layout.video_column, "audio": layout.audio_column}
    for kind, given in named.items():
        usual = attachments.IMAGE if kind == "image" else ()
        candidates = (take(name, kind, bool(given)) for name in ([given] if given else usual))
        if (cells := next((cells for cells in candidates if cells is not None), None)) is not None:
            attachments.attach(raw, kind, cells, folders, table.path.parent, web)


def _spellings(log: OrderLines, column: str, catalogue: pd.Index) -> pd.DataFrame:
    """How many rows give each item, by its place in the catalogue, each filled cell; the most frequent first."""
    rows = pa.table({"id": strings(log.table.cells[log.item_column]), "cell": strings(log.table.cells[column])})
    pairs = rows.group_by(["id", "cell"]).aggregate([([], "count_all")])
    ids = strings(columns.ids(series(pairs["id"], pd.RangeIndex(len(pairs)))))
    pairs = pairs.drop_columns("id").append_column("item", pa.array(positions(ids, strings(catalogue))))
    pairs = pairs.group_by(["item", "cell"]).aggregate([("count_all", "sum")])
    pairs = pairs.sort_by([("count_all_sum", "descending"), ("cell", "ascending")])
    cells = series(pairs["cell"], pd.RangeIndex(len(pairs)))
    counts = pd.DataFrame(
        {"item": np.asarray(pairs["item"]), "cell": cells, "rows": np.asarray(pairs["count_all_sum"])}
    )
    return counts[(counts["item"] >= 0) & ~quantities.blank(cells)]


def _of_the_item(counts: pd.DataFrame, usual: pd.DataFrame, name: str) -> bool:
    further_rows = counts["rows"].sum() - len(usual)
    if not further_rows:
        return plain_name(name) == "description"
    agreement = (usual["rows"].sum() - len(usual)) / further_rows
    varied = usual["cell"].nunique() >= max(min(2, len(usual)), MIN_VARIETY * len(usual))
    return bool(agreement >= MIN_AGREEMENT and varied)
