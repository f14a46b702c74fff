"""Reads and filters a table of interactions whose rows all count."""

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables import columns, quantities
from dataset_converters.tables.layout import Layout
from dataset_converters.tables.reading import Table
from dataset_converters.tables.times import times


def interactions_of(table: Table, layout: Layout) -> pd.DataFrame:
    """user_id and item_id; rating, timestamp and split where the table has them."""
    rows = {}
    for role, usual, given in (("user", columns.USER, layout.user_column), ("item", columns.ITEM, layout.item_column)):
        if not (column := table.find(usual, given)):
            raise columns.no_id_column(table, role)
        rows[f"{role}_id"] = columns.checked_ids(table, column, role)
    if table.cells.empty:
        raise InputError(f"{table.path} has no rows. Give a row for each interaction.")
    if rating := table.find(columns.RATING, layout.rating_column):
        rows["rating"] = quantities.numbers(table, rating)
    if time := table.find(columns.TIME, layout.time_column):
        rows["timestamp"] = times(table, time, layout.date_format)
    if split := table.find(columns.SPLIT, layout.split_column):
        rows["split"] = columns.parts(table, split)
    return pd.DataFrame(rows, copy=False)


def numbered(ids: pd.Series) -> np.ndarray:
    """A number from 0 for each id."""
    return (ids.cat.codes.to_numpy() if ids.dtype == "category" else pd.factorize(ids)[0]).astype(np.int64)


def pair_numbers(interactions: pd.DataFrame) -> np.ndarray:
    """Equal for the rows of one user and one item."""
    items = numbered(interactions["item_id"])
    return numbered(interactions["user_id"]) * (items.max(initial=0) + 1) + items


def first_of_pairs(interactions: pd.DataFrame) -> np.ndarray:
    """Whether each row is its pair's earliest: by the part of the split, then by time, then by its place."""
    pairs = pair_numbers(interactions)
    ordered = np.sort(pairs)
    repeated = np.flatnonzero(pd.Series(pairs).isin(ordered[1:][ordered[1:] == ordered[:-1]]))
    rows = interactions.iloc[repeated]
    keys = [rows["timestamp"].to_numpy()] if "timestamp" in rows else []
    keys += [pd.Categorical(rows["split"], columns.PARTS).codes] if "split" in rows else []
    repeated = repeated[np.lexsort([*keys, pairs[repeated]])]
    first = np.ones(len(pairs), bool)
    first[repeated[1:]] = np.diff(pairs[repeated]) != 0
    return first


def k_core(interactions: pd.DataFrame, k: int) -> pd.DataFrame:
    """The rows whose user and item each keep `k` different partners."""
    if k <= 1:
        return interactions
    users, items = numbered(interactions["user_id"]), numbered(interactions["item_id"])
    left, right = np.divmod(np.unique(pair_numbers(interactions)), items.max() + 1)
    while len(left):
        enough = (np.bincount(left)[left] >= k) & (np.bincount(right)[right] >= k)
        if enough.all():
            return interactions[np.isin(users, left) & np.isin(items, right)]
        left, right = left[enough], right[enough]
    raise InputError(f"No users and items have {k} interactions with each other. Lower --k-core.")
