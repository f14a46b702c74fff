"""Reads cells as times."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from dataset_converters.tables.quantities import NO_VALUE, as_numbers, blank, numbers
from dataset_converters.tables.reading import Table

DAY = 86_400
_EARLIEST_DATE = 1e8  # 1973, in seconds
_SERIAL_OF_1970 = 25_569  # a spreadsheet counts days from the year 1900
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?"
_DIGITS = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
_CLOCK = r"^\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?$"
_DAYS = (
    *(spelling.replace("/", mark) for spelling in ("%d/%m/%Y", "%m/%d/%Y") for mark in "/-"),
    *("%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def times(table: Table, column: str, date_format: str | None) -> pd.Series:
    """Seconds since 1970. Small numbers, such as places in a sequence, stay as they are."""
    cells = table.cells[column]
    first = next((cell for cell in cells if cell.lower() not in NO_VALUE), "0")
    if date_format is None and as_numbers(pd.Series([first])).notna().all():
        date_format = _DIGITS.get(len(first)) if re.fullmatch(_COMPACT_DATE, first) else None
        if date_format is None:
            values = numbers(table, column)
            if re.search("date|created", column.lower()) and values.min() > _SERIAL_OF_1970 and values.max() < 80_000:
                return ((values - _SERIAL_OF_1970) * DAY).round()
            return _in_seconds(values)
    for zone in () if date_format else (None, "UTC"):  # Arrow reads strict ISO dates a hundred times as fast
        with suppress(pa.ArrowInvalid):
            moments = pa.array(cells, pa.large_string()).cast(pa.timestamp("us", zone)).cast(pa.int64())
            return pd.Series(moments.to_numpy() / 1e6, cells.index)
    return _spelt_dates(table, column, [date_format] if date_format else _spellings_of(first))


def _in_seconds(values: pd.Series) -> pd.Series:
    """Milliseconds, microseconds and nanoseconds are told by their size: 1e11 seconds is in the year 5138."""
    while (large := values > 1e11).any():
        values = values.mask(large, values / 1000)
    return values


def _spelt_dates(table: Table, column: str, spellings: list[str]) -> pd.Series:
    distinct = table.cells[column].drop_duplicates()  # each on the line where it first occurs
    filled = distinct[~blank(distinct)].astype(object)
    readings = [pd.to_datetime(filled, format=spelling, utc=True, errors="coerce") for spelling in spellings]
    readings = readings or [pd.to_datetime(filled.map(_iso_date), utc=True, errors="coerce")]
    dates = max(readings, key=pd.Series.count)
    table.refuse(dates.isna(), column, "is not a date like the others; mend it, or give --date-format")
    for other in readings:
        if other.notna().all():
            cause = "may have the day or the month first; give --date-format, such as %d/%m/%Y"
            table.refuse(other != dates, column, cause)
    seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().reindex(distinct.index)
    return pd.Series(seconds.to_numpy()[pd.factorize(table.cells[column])[0]], table.cells.index)


def is_clock(cells: pd.Series) -> bool:
    """Whether the cells are times of day, such as 13:45."""
    filled = cells[~blank(cells)]
    return len(filled) > 0 and filled.str.contains(_CLOCK).all()


def time_of_day(table: Table, column: str) -> pd.Series:
    """Seconds since midnight, and 0 for an empty cell."""
    codes, distinct = pd.factorize(table.cells[column])
    parts = pd.Series(distinct, dtype=object).str.upper().str.extract(r"^(\d+):(\d+):?([\d.]*) ?([AP]?)")
    hours, minutes, seconds = (pd.to_numeric(parts[place]).fillna(0) for place in range(3))
    hours = hours.where(~parts[3].isin(["A", "P"]), hours % 12 + 12 * (parts[3] == "P"))
    return pd.Series((3600 * hours + 60 * minutes + seconds).to_numpy()[codes], table.cells.index)


def are_dates(seconds: np.ndarray | pd.Series) -> bool:
    return bool(seconds.max() > _EARLIEST_DATE)


def spelt(seconds: float) -> str:
    return (
        f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}" if seconds > _EARLIEST_DATE else f"{seconds:.15g}"
    )


def _spellings_of(example: str) -> list[str]:
    fitting = []
    for day, clock in product(_DAYS, _CLOCKS):
        for spelling in (day + clock, day.replace("%Y", "%y") + clock):
            with suppress(ValueError):
                datetime.strptime(example, spelling)
                fitting.append(spelling)
    return fitting


def _iso_date(cell: str) -> datetime | None:
    try:
        return datetime.fromisoformat(re.sub(r" UTC$| (?=[+-]\d\d:?\d\d$)", "", cell))
    except ValueError:
        return None
