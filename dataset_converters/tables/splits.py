"""Gives each event its part: train, valid or test."""

import re

import numpy as np
import pandas as pd

from dataset_converters.errors import InputError
from dataset_converters.tables.columns import PARTS
from dataset_converters.tables.interactions import first_of_pairs, numbered, pair_numbers
from dataset_converters.tables.times import DAY, are_dates, spelt

TIME_SHARES = (0.8, 0.9)
VALIDATION_SHARE = 0.1
_HOUR = 3600
_UNITS = {"h": _HOUR, "d": DAY, "w": 7 * DAY}


def _with_parts(events: pd.DataFrame, numbers: np.ndarray) -> pd.DataFrame:
    events = events.copy(deep=False)
    events["split"] = pd.Categorical.from_codes(numbers, PARTS)
    return events


def by_time(events: pd.DataFrame) -> tuple[pd.DataFrame, str] | None:
    """Two moments part all users' events, so nothing trained on is later than anything tested.

    None if the times are too few or too alike to give each part a pair.
    """
    times = events["timestamp"].to_numpy()
    first_times = times[first_of_pairs(events)]
    moments = np.quantile(first_times, TIME_SHARES, method="lower")
    if not moments[0] < moments[1] < first_times.max():
        return None
    words = f"by time: validation after {spelt(moments[0])}, test after {spelt(moments[1])}"
    return _with_parts(events, np.searchsorted(moments, times)), words


def by_holdout(events: pd.DataFrame, span: str, window: int = 0) -> tuple[pd.DataFrame, str]:
    """The test is the last `span`, in whole days or hours of UTC, and validation the span before it.

    `window` moves both back by that many spans, and drops the later events.
    """
    if not (given := re.fullmatch(r"([1-9]\d{0,4}) ?([hdw])", span.strip().lower())):
        raise InputError(f"--holdout must be a number of hours, days or weeks, such as 12h, 7d or 2w, not {span!r}.")
    times, unit = events["timestamp"].to_numpy(), _UNITS[given[2]]
    if not are_dates(times):
        raise InputError("--holdout needs dates, and the times are small numbers. Use --split time, or --date-format.")
    step = min(unit, DAY)
    *starts, end = (times.max() // step + 1) * step - int(given[1]) * unit * (window + np.array([2, 1, 0]))
    events = events[times < end] if window else events
    numbers = np.searchsorted(starts, events["timestamp"].to_numpy(), side="right")
    for part, count in zip(PARTS, np.bincount(numbers, minlength=len(PARTS)), strict=True):
        if not count:
            raise InputError(
                f"--holdout {span} leaves no event in '{part}'. The events run from {spelt(times.min())} to "
                f"{spelt(times.max())}; check these dates, or choose another span."
            )
    return _with_parts(events, numbers), f"by time: validation from {spelt(starts[0])}, test from {spelt(starts[1])}"


def leave_one_out(events: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Events of equal time keep their order. A user's first event is always trained on."""
    users = numbered(events["user_id"])
    order = np.lexsort([events["timestamp"].to_numpy(), users] if "timestamp" in events else [users])
    counts = np.bincount(users)
    if counts.max() < len(PARTS):
        raise InputError("--split leave-one-out needs users with three events or more. Choose another --split.")
    numbers, ends = np.zeros(len(users), np.int8), counts.cumsum()
    numbers[order[ends[counts >= 2] - 1]] = PARTS.index("test")
    numbers[order[ends[counts >= 3] - 2]] = PARTS.index("valid")
    return _with_parts(events, numbers), "leave-one-out: each user's last event is the test, the one before validation"


def with_validation(events: pd.DataFrame) -> pd.DataFrame:
    """A split with no validation part gets a tenth of training: the latest events, or without times a random draw."""
    numbers = pd.Categorical(events["split"], PARTS).codes.copy()
    if (numbers == PARTS.index("valid")).any():
        return events
    candidates = np.flatnonzero((numbers == 0) & first_of_pairs(events))
    count = max(round(VALIDATION_SHARE * len(candidates)), 1)
    if "timestamp" in events and events["timestamp"].notna().all():
        candidates = candidates[np.argsort(events["timestamp"].to_numpy()[candidates], kind="stable")]
    else:
        candidates = np.random.default_rng(0).permutation(candidates)
    candidates = candidates[pd.Series(numbered(events["user_id"])[candidates]).duplicated()]  # each user keeps one
    if not len(candidates):
        raise InputError("The split has no validation part, and no user has a training pair to spare. Give one.")
    pairs = pair_numbers(events)
    numbers[(numbers == 0) & np.isin(pairs, pairs[candidates[-count:]])] = PARTS.index("valid")
    return _with_parts(events, numbers)
