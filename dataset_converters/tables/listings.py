"""Reads the tables that have one row for each item or user."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from dataset_converters import media
from dataset_converters.account import UNUSED, Account
from dataset_converters.downloads.web import Web
from dataset_converters.errors import InputError
from dataset_converters.folder import RawDataset
from dataset_converters.tables import attachments, columns, matching, streams
from dataset_converters.tables.exports import Export, export_of
from dataset_converters.tables.fields import field_name, fields_of
from dataset_converters.tables.kernels import distinct, filled, matches, positions, strings
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.markup import plain_text
from dataset_converters.tables.reading import Table, plain_name, read_table

TEXT = (
    *("title", "name", "product_name", "product_title", "item_name", "short_description", "description", "body_html"),
    *("product_description", "item_description", "text", "keywords", "summary", "plot", "overview"),
)
# In UTF-8 bytes, so that a Chinese sentence counts like an English one.
MIN_PROSE_BYTES = 60
MAX_LIST_BYTES = 200
_SAMPLE_CELLS = 10_000


def read_listing(
    source: Path | Table,
    role: str,
    layout: Layout,
    active: pd.Series | None = None,
    *,
    log_names: Sequence[str] = (),
    account: Account | None = None,
    flags: bool = False,
) -> tuple[Table, str]:
    """The table with one row for each id, and its id column.

    `active` has the log's ids, and `log_names` its names for them. `flags` says whether the command has the flags of
    `convert table`, so that a message may advise them.
    """
    path = source.path if isinstance(source, Table) else source
    if streams.inner_suffix(path) in (".xml", ".rss", ".atom"):
        raise InputError(
            f"{path} is XML, which is not read. Export the feed as tab-separated text or CSV, with the attributes' "
            "names, such as id, title and image_link, in its first row."
        )
    given, in_log = (
        (layout.items_id_column, layout.item_column) if role == "item" else (layout.users_id_column, layout.user_column)
    )
    account, log_names = account or Account(), [in_log] if in_log else log_names
    names = [*filter(None, [given]), *log_names, *matching.ID_NAMES[role]]
    table = source if isinstance(source, Table) else read_table(path, names, encoding=layout.encoding)
    if table.cells.empty:
        raise InputError(f"{path} has a header and no rows. Give a row for each {role}.")
    export = export_of(table)
    # A workbook may hold the log too.
    account.left_out(path, dict.fromkeys([*account.columns.get(path.name, {}).get(UNUSED, ()), *table.cells]))
    ids = None if active is None else strings(active.drop_duplicates())
    key = export.table.column(given) if given else matching.choose_id_column(export, role, ids, log_names, flags)
    account.took(path, "id", [key])
    cells = export.items(key, ids, account)
    # A shop may leave some products without a SKU; in a table's only id column, a gap is a mistake.
    if len(matching.id_columns(export.table, role)) > 1:
        named = filled(cells[key])
        account.drop(f"rows of the {role}s table without {key}", (~named).sum())
        cells = cells if named.all() else cells[named]
    columns.checked_ids(Table(path, cells), key, role)
    table = _without_repeats(Table(path, cells), key, role, account)
    if active is not None:
        matching.check_ids(table, key, role, active, flags=flags)
    return table, key


def _without_repeats(table: Table, key: str, role: str, account: Account) -> Table:
    ids, codes = distinct(strings(table.cells[key]))
    if len(ids) == len(codes):
        return table
    sharing = table.cells[np.bincount(codes)[codes] > 1]
    copies = sharing.duplicated()
    table.refuse(sharing[key].duplicated() & ~copies, key, "is listed above with other values; keep one row")
    account.drop(f"rows of the {role}s table that repeat another", copies.sum())
    return Table(table.path, table.cells[~pd.Series(codes).duplicated().to_numpy()])


def add_users(raw: RawDataset, table: Table, key: str, layout: Layout) -> None:
    raw.users = _fields(raw.account, table, key, "user", [], list(raw.items), layout)


def add_items(
    raw: RawDataset,
    table: Table,
    key: str,
    text: Sequence[str] | None,
    folders: Mapping[str, Path],
    layout: Layout,
    web: Web,
    *,
    active_only: bool = False,
    flags: bool = False,
) -> None:
    found = {
        "image": table.find(attachments.IMAGE, layout.image_column),
        "video": table.find(attachments.VIDEO, layout.video_column),
        "audio": table.column(layout.audio_column) if layout.audio_column else attachments.sound_column(table),
    }
    paths = {kind: column for kind, column in found.items() if column}
    if text is None:
        text = _text_columns(table, [key, *paths.values(), *layout.lists])
    text = list(dict.fromkeys(map(table.column, text)))
    raw.account.took(table.path, "text", text)
    # What a column holds is decided on the whole table, so that no filter changes it.
    raw.items = _fields(raw.account, table, key, "item", [*text, *paths.values()], [], layout)
    if active_only:
        kept = positions(strings(table.cells[key]), strings(raw.interactions["item_id"].drop_duplicates())) >= 0
        raw.account.drop("rows of the items table outside the k-core", (~kept).sum())
        raw.items, table = raw.items[kept], Table(table.path, table.cells[kept])
    cells = table.cells.set_axis(raw.items.index)
    raw.texts = pd.DataFrame({field_name(column): plain_text(cells[column]).array for column in text}, cells.index)
    for kind, column in paths.items():
        raw.account.took(table.path, kind, [column])
        if not attachments.attach(raw, kind, cells[column], folders, table.path.parent, web) and kind not in folders:
            fix = f"give their folder with --{media.PLURALS[kind]}" if flags or kind == "image" else "mend the paths"
            cause = f"is not a file in {table.path.parent}, nor is any other; {fix}"
            table.refuse(table.cells[column] != "", column, cause)


def add_folders(raw: RawDataset, folders: Mapping[str, Path]) -> None:
    """Files named by item id, for each kind that the items table did not give."""
    for kind, folder in folders.items():
        if not raw.media[kind]:
            catalogue = raw.catalogue
            raw.add_media(kind, catalogue, media.named_by_id(folder, catalogue, kind))
        if not raw.media[kind]:
            raise InputError(
                f"No {kind} in {folder} is named by an item id, such as {catalogue[0]}{media.SUFFIXES[kind][0]}. "
                f"Rename the files, or put their paths in a column '{kind}' of the items table."
            )


def _text_columns(table: Table, others: Sequence[str]) -> list[str]:
    """The columns with a usual name, then those whose cells are mostly prose."""
    usual = list(filter(None, (table.find([name]) for name in TEXT)))
    excluded = set(map(plain_name, [*usual, *others]))
    unnamed = [column for column in _informative(table, export_of(table)) if plain_name(column) not in excluded]
    return [*usual, *(column for column in unnamed if _is_prose(table.cells[column]))]


def _is_prose(cells: pd.Series) -> bool:
    values = strings(_sample(cells))
    size = np.asarray(pc.binary_length(values))
    listed = matches(values, r"\|| > ") & (size <= MAX_LIST_BYTES)
    return bool(((size >= MIN_PROSE_BYTES) & ~listed & matches(values, r"[\s[:^ascii:]]")).mean() > 0.5)


def _sample(cells: pd.Series) -> pd.Series:
    """Filled cells from all over the column."""
    rows = np.flatnonzero(filled(cells))
    return cells.iloc[rows[:: len(rows) // _SAMPLE_CELLS + 1]]


def _informative(table: Table, export: Export) -> list[str]:
    """The columns that are not empty, not links, and not the platform's bookkeeping."""
    return [
        column
        for column, cells in table.cells.items()
        if not export.bookkeeping.fullmatch(plain_name(column))
        and not matches(strings(_sample(cells)), attachments.ADDRESS).all()
    ]


def _fields(
    account: Account, table: Table, key: str, role: str, content: Sequence[str], taken: Sequence[str], layout: Layout
) -> pd.DataFrame:
    export, asked = export_of(table), set(map(plain_name, layout.lists))
    other_ids = [column for column in matching.id_columns(table, role) if _is_unique(table.cells[column])]
    usable = set(_informative(table, export)).difference(other_ids)
    chosen = [
        column
        for column in table.cells
        if column not in (key, *content) and (column in usable or plain_name(column) in asked)
    ]
    account.took(table.path, "fields", chosen)
    ids = pd.Index(np.asarray(strings(table.cells[key])), dtype=object)
    return fields_of(table.cells[chosen].set_axis(ids), role, taken, layout.lists, account)


def _is_unique(cells: pd.Series) -> bool:
    return bool(_sample(cells).is_unique)
