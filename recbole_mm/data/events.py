"""The events of each part of a split, with their repeats and exact times, under RecBole's numbers."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch

from dataset_converters.errors import InputError, first_line
from dataset_converters.folder import EVENTS
from dataset_converters.tables.columns import PARTS
from recbole_mm.blocks.histories import Histories

EXACT_TIME = "exact time"  # RecBole holds times in single precision, to which today's are equal if two minutes apart

Order = Literal["time", "user", "random"]


class Events(NamedTuple):
    """In the order of the log."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray


class SplitEvents:
    """Nothing is read until a model asks for it."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts

    def histories(self, numbers: Iterable[int]) -> Histories:
        """Of the parts with these numbers together."""
        users, items, times = map(torch.from_numpy, self._joined(numbers))
        return Histories.of(users, items, times, self.parts[0].user_num)

    def merged(self) -> "SplitEvents":
        """With all events in the training part. The kind of order stays, as a model's choices were made for it."""
        merged = SplitEvents(self.parts)
        events = self._joined(range(len(self.parts)))
        nothing = Events(*(column[:0] for column in events))
        merged.order, merged._events = self.order, [events, nothing, nothing]
        return merged

    @cached_property
    def order(self) -> Order:
        earlier, later = self._events[0], self._joined([1, 2])
        if not earlier.times.any():
            return "random"
        if earlier.times.max() <= later.times.min():
            return "time"
        latest = np.full(self.parts[0].user_num, -np.inf)
        np.maximum.at(latest, earlier.users, earlier.times)
        return "user" if (latest[later.users] <= later.times).all() else "random"

    def _joined(self, numbers: Iterable[int]) -> Events:
        return Events(*map(np.concatenate, zip(*(self._events[number] for number in numbers), strict=True)))

    @cached_property
    def _events(self) -> list[Events]:
        return _with_repeats(self.parts) or list(map(_first_events, self.parts))


def _first_events(part: Any) -> Events:
    rows = part.inter_feat
    times = rows[EXACT_TIME].numpy() if EXACT_TIME in rows else np.zeros(len(rows))
    return Events(rows[part.uid_field].numpy(), rows[part.iid_field].numpy(), times)


def _with_repeats(parts: Sequence[Any]) -> list[Events] | None:
    """Each part's events, if the folder holds more of them than pairs.

    Only a split that was made from the events themselves says which repeats came before the test.
    """
    train = parts[0]
    path = Path(train.dataset_path, EVENTS)
    if train.benchmark_filename_list != PARTS or not path.is_file():
        return None
    try:
        log = pd.read_parquet(path)
        users, items = (_numbers(log[field], train.field2id_token[field]) for field in ("user_id", "item_id"))
        kept, part_of = (users > 0) & (items > 0), pd.Categorical(log["split"], PARTS).codes
    except (ValueError, KeyError, OSError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Convert the data again.") from None
    for field, least in (train.config["threshold"] or {}).items():
        kept &= (log[field] >= least).to_numpy() if field in log else True
    times = log["timestamp"].fillna(0).to_numpy() if "timestamp" in log else np.zeros(len(log))
    events, known = [], 0
    for number, part in enumerate(parts):
        known = known + part.pairs()  # a pair that was filtered out, or moved to a later part, takes its events along
        rows = np.flatnonzero(kept & (part_of == number))
        rows = rows[np.asarray(known[users[rows], items[rows]]).ravel() > 0] if len(rows) else rows
        events.append(Events(users[rows], items[rows], times[rows]))
    return events


def _numbers(ids: pd.Series, tokens: np.ndarray) -> np.ndarray:
    """-1 for an id that the dataset lacks."""
    ids = ids.astype("category")
    return pd.Index(tokens).get_indexer(ids.cat.categories)[ids.cat.codes]
