"""Reads cells as times."""

from contextlib import suppress
from datetime import datetime
from itertools import product

import pandas as pd

from dataset_converters.tables.quantities import NO_VALUE, as_numbers, blank, numbers
from dataset_converters.tables.reading import Table

_DAYS = (
    *(spelling.replace("/", mark) for spelling in ("%d/%m/%Y", "%m/%d/%Y") for mark in "/-"),
    *("%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def times(table: Table, column: str, date_format: str | None) -> pd.Series:
    """Numbers as they are, and dates as seconds since 1970."""
    cells = table.cells[column]
    first = next((cell for cell in cells if cell.lower() not in NO_VALUE), "0")
    if date_format is None and as_numbers(pd.Series([first])).notna().all():
        return numbers(table, column)
    filled = cells[~blank(cells)]
    spellings = [date_format] if date_format else _spellings_of(first)
    readings = [pd.to_datetime(filled, format=spelling, utc=True, errors="coerce") for spelling in spellings]
    readings = readings or [pd.to_datetime(filled.map(_iso_date), utc=True, errors="coerce")]
    dates = max(readings, key=pd.Series.count)
    table.refuse(dates.isna(), column, "is not a date like the others; mend it, or give --date-format")
    for other in readings:
        if other.notna().all():
            cause = "may have the day or the month first; give --date-format, such as %d/%m/%Y"
            table.refuse(other != dates, column, cause)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().reindex(cells.index)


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
        return datetime.fromisoformat(cell.removesuffix(" UTC"))
    except ValueError:
        return None
