"""Reads, filters and splits the table of interactions."""

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables import columns, quantities
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table
from dataset_converters.tables.times import times

TIME_SPLIT = (0.8, 0.9)


def interactions_of(table: Table, layout: Layout) -> pd.DataFrame:
    """user_id and item_id; rating, timestamp and split where the table has them."""
    rows = {
        "user_id": table.cells[columns.id_column(table, "user", columns.USER, layout.user_column)],
        "item_id": table.cells[columns.id_column(table, "item", columns.ITEM, layout.item_column)],
    }
    if table.cells.empty:
        raise InputError(f"{table.path} has no rows. Give a row for each interaction.")
    if rating := table.find(columns.RATING, layout.rating_column):
        rows["rating"] = quantities.numbers(table, rating)
    if time := table.find(columns.TIME, layout.time_column):
        rows["timestamp"] = times(table, time, layout.date_format)
    if layout.split == "time":
        if not time:
            raise InputError(f"{table.path} has no time column to split by. Name it with --time-column.")
        table.refuse(rows["timestamp"].isna(), time, "is no time, and --split time needs one in every row")
    elif layout.split != "random" and (split := table.find(columns.SPLIT, layout.split_column)):
        rows["split"] = columns.parts(table, split)
    return pd.DataFrame(rows)


def in_seconds(interactions: pd.DataFrame) -> pd.DataFrame:
    """Some publishers count milliseconds since 1970."""
    if "timestamp" in interactions and interactions["timestamp"].max() > 1e11:
        return interactions.assign(timestamp=interactions["timestamp"] / 1000)
    return interactions


def split_by_time(interactions: pd.DataFrame) -> pd.DataFrame:
    """Two moments part all users' rows, so nothing trained on is later than anything tested."""
    first_times = interactions.groupby(["user_id", "item_id"], sort=False)["timestamp"].min()
    moments = first_times.quantile(TIME_SPLIT, interpolation="lower").to_numpy()
    if len(np.unique(np.searchsorted(moments, first_times))) < len(columns.PARTS):
        raise InputError("The times are too few or too alike to make three parts. Leave out --split time.")
    parts = np.array(columns.PARTS, dtype=object)
    return interactions.assign(split=parts[np.searchsorted(moments, interactions["timestamp"])])


def k_core(interactions: pd.DataFrame, k: int) -> pd.DataFrame:
    """The rows whose user and item each keep `k` different partners."""
    if k <= 1:
        return interactions
    users, items = (pd.factorize(interactions[column])[0] for column in ("user_id", "item_id"))
    left, right = np.divmod(np.unique(users * len(items) + items), len(items))
    while len(left):
        enough = (np.bincount(left)[left] >= k) & (np.bincount(right)[right] >= k)
        if enough.all():
            return interactions[np.isin(users, left) & np.isin(items, right)]
        left, right = left[enough], right[enough]
    raise InputError(f"No users and items have {k} interactions with each other. Lower --k-core.")
