"""Reads a user's own log into the events that count, each with its part of the split."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dataset_converters.account import Account
from dataset_converters.errors import InputError
from dataset_converters.tables import columns, log_columns, purchases, quantities, splits, times
from dataset_converters.tables.interactions import k_core
from dataset_converters.tables.joining import read_tables
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table

_OF_AN_ORDER = ("user", "time", "status", "cancellation")


@dataclass
class Log:
    events: pd.DataFrame  # user_id, item_id; perhaps rating, timestamp, quantity, split
    rest: Table  # of the same rows: the column of items, and those that have no role
    user_column: str
    item_column: str


def read_log(
    paths: Sequence[Path], layout: Layout, core: int, account: Account, read_items: Callable[[], Table] | None
) -> Log:
    names = [*columns.USER, *columns.ITEM, *filter(None, [layout.user_column, layout.item_column])]
    table = read_tables(paths, names, layout.encoding)
    roles = log_columns.choose(table, layout, read_items)
    if table.cells.empty:
        raise InputError(f"{table.path} has no rows. Give a row for each interaction.")
    for role, column in roles.items():
        account.took(table.path, role, [column])
    account.left_out(table.path, table.cells)
    if "order" in roles:
        table = _filled_by_order(table, roles)
    with ThreadPoolExecutor(2) as pool:  # Arrow releases Python's lock
        users, items = pool.map(columns.coded_ids, [table.cells[roles["user"]], table.cells[roles["item"]]])
    events = pd.DataFrame({"user_id": users, "item_id": items})
    if "quantity" in roles:
        events["quantity"] = quantities.numbers(table, roles["quantity"]).fillna(1)
    table, events = _without(_rules(table, events, roles, layout), table, events, account)
    for role in ("user", "item"):
        columns.check_ids(table, roles[role], role, events[f"{role}_id"])
    if "rating" in roles:
        events["rating"] = quantities.numbers(table, roles["rating"])
    if "time" in roles:
        events["timestamp"] = times.times(table, roles["time"], layout.date_format)
    if "time of day" in roles:
        events["timestamp"] += times.time_of_day(table, roles["time of day"])
    if core > 1:
        outside = ~events.index.to_series().isin(k_core(events, core).index)
        table, events = _without(iter([(f"rows outside the {core}-core", outside)]), table, events, account)
    read = set(roles.values()) - set(map(roles.get, ("item", "time", "split")))
    unread = {name: cells for name, cells in table.cells.items() if name not in read}
    table = replace(table, cells=pd.DataFrame(unread, copy=False))
    pa.default_memory_pool().release_unused()  # so that the split's sorting can use what those cells took
    events, account.split = _split(table, events, roles, layout)
    account.holdout = layout.holdout or ""
    rest = table.cells[[roles["item"], *(column for column in table.cells if column not in roles.values())]]
    return Log(events, replace(table, cells=rest), roles["user"], roles["item"])


def _filled_by_order(table: Table, roles: Mapping[str, str]) -> Table:
    """Shopify writes what belongs to a whole order only on its first line."""
    cells, orders = table.cells.copy(deep=False), pd.factorize(table.cells[roles["order"]])[0]
    first_lines = np.unique(orders, return_index=True)[1][orders]
    for column in filter(None, map(roles.get, _OF_AN_ORDER)):
        cells[column] = cells[column].where(cells[column] != "", cells[column].iloc[first_lines].set_axis(cells.index))
    return replace(table, cells=cells)


def _rules(table: Table, events: pd.DataFrame, roles: Mapping[str, str], layout: Layout) -> Iterator[purchases.Rule]:
    users = events["user_id"]
    for guest in purchases.guests(table, roles, users, layout.guests):
        yield f"rows of guests, whose {roles['user']} is {repr(guest) if guest else 'empty'}", users == guest
    yield f"rows whose {roles['item']} is empty", events["item_id"] == ""
    yield from purchases.by_kind(table, roles, layout)
    if "quantity" in roles:
        yield f"rows of returns, whose {roles['quantity']} is not above 0", events["quantity"] <= 0


def _without(
    rules: Iterator[purchases.Rule], table: Table, events: pd.DataFrame, account: Account
) -> tuple[Table, pd.DataFrame]:
    """A row is counted under the first reason that rules it out."""
    kept = np.ones(len(events), bool)
    for reason, rows in rules:
        ruled_out = rows.to_numpy(bool)
        account.drop(reason, int((kept & ruled_out).sum()))
        kept &= ~ruled_out
    if not kept.any():
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in account.dropped.most_common(5))
        raise InputError(f"No row of {table.path} counts: it has {reasons}. Check the columns and --events.")
    if kept.all():
        return table, events
    events = events[kept].copy()
    for column in ("user_id", "item_id"):
        events[column] = events[column].cat.remove_unused_categories()
    return replace(table, cells=table.cells[kept]), events


def _split(table: Table, events: pd.DataFrame, roles: Mapping[str, str], layout: Layout) -> tuple[pd.DataFrame, str]:
    """The events with their parts, and the split in words."""
    at_random, needs_times = "at random for each user, when training", layout.holdout or layout.split == "time"
    if "split" in roles:
        given = events.assign(split=columns.parts(table, roles["split"]))
        added = "" if (given["split"] == "valid").any() else ", with a tenth of training for validation"
        return splits.with_validation(given), f"as {roles['split']} says{added}"
    timed = "timestamp" in events and events["timestamp"].notna().any()
    if needs_times and not timed:
        raise InputError(f"{table.path} has no time column to split by. Name it with --time-column.")
    if layout.split == "random" or not (timed or layout.split):
        return events, at_random
    if timed:
        cause = "is no time, and the split needs one in every row; mend it, or give --split random"
        table.refuse(events["timestamp"].isna(), roles["time"], cause)
    if layout.split == "leave-one-out":
        return splits.leave_one_out(events)
    if layout.holdout:
        return splits.by_holdout(events, layout.holdout)
    if split := splits.by_time(events):
        return split
    if needs_times:
        raise InputError("The times are too few or too alike to make three parts. Leave out --split time.")
    return events, f"{at_random}, as the times are too few or too alike"
