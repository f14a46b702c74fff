"""Decides which columns of a user's own log mean what: by their names, and between two, by their cells."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables import columns, purchases, times
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.quantities import as_numbers
from dataset_converters.tables.reading import Table

_SAMPLE_ROWS = 100_000


def choose(table: Table, layout: Layout, read_items: Callable[[], Table] | None = None) -> dict[str, str]:
    """The column of each role that the table fills."""
    sample = replace(table, cells=table.cells.iloc[:: len(table.cells) // _SAMPLE_ROWS + 1])
    chooses_split = layout.split or layout.holdout
    found = {
        "user": table.find((), layout.user_column) or _ids(sample, "user", columns.USER_RANKS),
        "item": table.find((), layout.item_column) or _ids(sample, "item", columns.ITEM_RANKS, read_items),
        **({"time": table.column(layout.time_column)} if layout.time_column else _times(sample, layout)),
        "rating": table.find(columns.RATING, layout.rating_column),
        "quantity": table.find(columns.QUANTITY, layout.quantity_column),
        "split": None if chooses_split else table.find(columns.SPLIT, layout.split_column),
        "event": table.find(purchases.EVENT, layout.event_column),
        "status": purchases.status_column(table),
        "cancellation": table.find(purchases.CANCELLED),
        "order": table.find(["name"]) if table.find(["lineitem_name", "lineitem_sku"]) else None,  # Shopify's
    }
    named = {role: column for role, column in found.items() if column}
    if named["user"] == named["item"]:
        raise InputError(f"{table.path}: {named['user']} cannot hold both users and items. Name another column.")
    return named


def _present(table: Table, names: Sequence[str]) -> list[str]:
    return [column for name in names if (column := table.find([name]))]


def _preferring(candidates: list[str], fits: Callable[[str], object]) -> list[str]:
    return (list(filter(fits, candidates)) or candidates) if len(candidates) > 1 else candidates


def _ids(table: Table, role: str, ranks: Sequence[Sequence[str]], read_items: Callable[[], Table] | None = None) -> str:
    cells, rank_of = table.cells, {name: rank for rank, names in enumerate(ranks) for name in _present(table, names)}
    if not rank_of:
        raise columns.no_id_column(table, role)
    # Guests leave many users empty, but a column of items is all but full.
    candidates = _preferring(list(rank_of), lambda name: (cells[name] != "").mean() > (role == "item") / 2)
    if any(rank_of[name] == 1 and not cells[name].is_unique for name in candidates):
        # Beside a product_id, WooCommerce's item_id numbers the lines of orders.
        candidates = [name for name in candidates if name != table.find(["item_id"]) or not cells[name].is_unique]
    if len(candidates) > 1 and read_items:
        listed = [columns.ids(values) for _, values in read_items().cells.items()]
        candidates = _preferring(candidates, lambda name: _share_listed(cells[name], listed) > 0.5)
    first, *rivals = (name for name in candidates if rank_of[name] == rank_of[candidates[0]])
    for rival in rivals:
        if not len(cells[[first, rival]].drop_duplicates()) == cells[first].nunique() == cells[rival].nunique():
            raise InputError(
                f"{table.path}: both {first} and {rival} may be the {role}, and they differ. "
                f"Choose one with --{role}-column."
            )
    return first


def _share_listed(cells: pd.Series, listed: Sequence[pd.Series]) -> float:
    distinct = columns.ids(cells[cells != ""]).drop_duplicates()
    return max(distinct.isin(values).mean() for values in listed)


def _times(table: Table, layout: Layout) -> dict[str, str]:
    """A `time` beside a `date` is often the time of day."""
    cells, candidates = table.cells, _present(table, columns.TIME)
    candidates = _preferring(candidates, lambda name: (cells[name] != "").any())
    clocks = [name for name in candidates if times.is_clock(cells[name])]
    candidates = _preferring(candidates, lambda name: name not in clocks)
    candidates = _preferring(candidates, lambda name: not as_numbers(cells[name]).max() < 1e6)
    if not candidates:
        return {}
    first, *rivals = candidates
    for rival in rivals:
        try:
            gaps = times.times(table, first, layout.date_format) - times.times(table, rival, layout.date_format)
        except InputError:
            continue  # if it is the first that cannot be read, that is said later
        if gaps.abs().median() > 2 * times.DAY:
            raise InputError(
                f"{table.path}: both {first} and {rival} may be the time, and they differ. "
                "Choose one with --time-column."
            )
    whole_days = (
        clocks
        and first not in clocks
        and not (times.times(table, first, layout.date_format).dropna() % times.DAY).any()
    )
    return {"time": first} | ({"time of day": clocks[0]} if whole_days else {})
