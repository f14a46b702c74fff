"""Tells a file that has no header, whose first row would otherwise be lost."""

import re

import pandas as pd

_SAMPLE_ROWS = 1000
_TIME = re.compile(r"\d{9,}(\.\d+)?|\d{4}-\d\d-\d\d[T ]\d\d:.*")


def is_a_row(cells: pd.DataFrame) -> bool:
    """Whether the names of the columns look like one more row of them."""
    names = list(cells)
    if len(names) < 2 or names == list(map(str, range(len(names)))):  # as pandas names columns
        return False
    alike = [name for name in names if _fits(name, cells[name].iloc[:_SAMPLE_ROWS])]
    return len(alike) == len(names) or any(map(_TIME.fullmatch, alike))


def _fits(name: str, below: pd.Series) -> bool:
    if re.search(r"\d", name):
        return _shape(name) in map(_shape, below)
    return bool((below == name).any())


def _shape(cell: str) -> str:
    """Ids such as `u7` and `u12` have one shape. So do all codes that mix capitals and digits."""
    return "A0" if re.fullmatch(r"(?=.*\d)(?=.*[A-Z])[A-Z\d]+", cell) else re.sub(r"\d+(\.\d+)?", "0", cell)
