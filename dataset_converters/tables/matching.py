"""Finds the id column of an items or users table, by the ids that it shares with the log."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from dataset_converters.errors import InputError
from dataset_converters.tables import columns
from dataset_converters.tables.exports import LINE_ITEM, Export
from dataset_converters.tables.kernels import Strings, filled, matches, positions, strings
from dataset_converters.tables.reading import Table, plain_name

ID_NAMES = {
    "item": (
        *(*columns.ITEM, "id", "handle", "url_handle", "variant_sku", "variant_id", "item_group_id"),
        *("gtin", "ean", "upc", "barcode", "variant_barcode", LINE_ITEM),
    ),
    "user": (*columns.USER, "id", "email"),
}
# Ids that count up match numeric SKUs by chance, so a small lead over another column proves nothing.
RIVAL_SHARE = 0.8
# These are ids only where the log shows it.
_SECONDARY = re.compile(r"itemgroupid|gtin|ean|upc|(variant)?barcode|lineitemname")


def advice(role: str, flags: bool) -> str:
    """How to name the id column, in a command that has the flag for it or lacks it."""
    return f"Name the right column with --{role}s-id-column." if flags else f"Call the right column {role}_id."


def id_columns(table: Table, role: str, log_names: Sequence[str] = ()) -> list[str]:
    """The columns that are named like ids."""
    return list(dict.fromkeys(filter(None, (table.find([name]) for name in (*log_names, *ID_NAMES[role])))))


def choose_id_column(export: Export, role: str, active: Strings | None, log_names: Sequence[str], flags: bool) -> str:
    """The column that has the most of the `active` ids. `log_names` are the log's own names for them."""
    table = export.table
    named = id_columns(table, role, log_names)
    namesakes = [column for name in log_names or [f"{role}_id"] if (column := table.find([name]))]
    if active is None:
        named = namesakes or [
            column
            for column in named
            if not _SECONDARY.fullmatch(plain_name(column)) and filled(table.cells[column]).any()
        ]
        if len(named) > 1:
            raise InputError(f"{table.path} may have its ids under {named[0]} or {named[1]}. {advice(role, flags)}")
    elif len(named) != 1 or not namesakes:
        named = _best_matches(export, named, active, namesakes, role, flags) or named
    if not named:
        raise InputError(
            f"{table.path} has no {role} column among: {', '.join(table.cells)[:200]}. {advice(role, flags)}"
        )
    return named[0]


def _best_matches(
    export: Export, named: list[str], active: Strings, namesakes: list[str], role: str, flags: bool
) -> list[str]:
    rows = {column: positions(active, strings(export.ids(column))) for column in named}
    if not any((found >= 0).mean() > 0.5 for found in rows.values()):
        for column in export.table.cells.columns.difference(named, sort=False):
            found = positions(active, strings(export.ids(column))) if _may_be_id(export.table.cells[column]) else None
            if found is not None and (found >= 0).mean() > 0.5:
                rows[column] = found
    counts = {column: int((found >= 0).sum()) for column, found in rows.items()}
    close = [column for column, count in counts.items() if count and count >= RIVAL_SHARE * max(counts.values())]
    close = sorted([column for column in close if column in namesakes] or close, key=lambda column: -counts[column])
    for rival in close[1:]:
        best = close[0]
        differ = np.flatnonzero((rows[best] != rows[rival]) & (rows[best] >= 0) & (rows[rival] >= 0))
        if len(differ):
            lines = export.table.cells.index[[rows[best][differ[0]], rows[rival][differ[0]]]]
            raise InputError(
                f"{export.table.path} has {counts[best]:,} of the interactions' {len(active):,} {role}s under {best} "
                f"and {counts[rival]:,} under {rival}, so '{active[int(differ[0])]}' may be line {lines[0]} or line "
                f"{lines[1]}. {advice(role, flags)}"
            )
    return close


def _may_be_id(cells: pd.Series) -> bool:
    """Whether a column with no usual name could hold ids. Ranks and stock counts would match by chance."""
    values = strings(cells)
    if matches(values, r"^[\d.]*$").all() and not re.search("(id|code|no|number|key|ref)$", plain_name(cells.name)):
        return False
    values = values.filter(filled(cells))
    return len(pc.unique(values)) > 0.9 * len(values)


def check_ids(table: Table, key: str, role: str, active: pd.Series, *, flags: bool = False) -> None:
    """Refuse a listing whose ids do not mean those of the interactions."""
    listed, wanted = strings(table.cells[key]), strings(active.drop_duplicates())
    last = table.cells[key].tail(1)
    footer = last.str.lower().isin(["total", "totals", "grand total", "sum"]) & (positions(strings(last), wanted) < 0)
    table.refuse(footer, key, f"looks like a row of totals, not like one {role}; delete it")
    unlisted = wanted.filter(positions(wanted, listed) < 0)
    # A spreadsheet that drops leading zeros from one file would silently part items from their content.
    if len(numbers := unlisted.filter(matches(unlisted, r"^\d+$"))):
        twins = positions(pc.utf8_ltrim(numbers, "0"), pc.utf8_ltrim(listed, "0"))
        if (twins >= 0).any():
            first = int(np.argmax(twins >= 0))
            raise InputError(
                f"{table.path} has the {role} '{listed[int(twins[first])]}' where the interactions have "
                f"'{numbers[first]}'. Ids are text: spell them alike, with their leading zeros."
            )
    if len(unlisted) == len(wanted):
        raise InputError(
            f"{table.path} lists no {role} of the interactions, such as '{wanted[0]}', under {key}. "
            + advice(role, flags)
        )
