"""Finds the items whose fields match a request's `where`."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from dataset_converters.errors import InputError, nearest
from recbole_mm.runs.field_index import FieldArrays, items_with
from recbole_mm.serving.requests import Where

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|<|>|=)\s*(.*?)\s*", re.DOTALL)
_Bounds = tuple[float, float]


def parse_where(conditions: Iterable[str]) -> Where:
    """Reads `brand=Acme` and `price<=20`. A field's values are alternatives, and its bounds make one range."""
    values: dict[str, list[str]] = {}
    ranges: dict[str, dict[str, float]] = {}
    for condition in conditions:
        if not (parts := _CONDITION.fullmatch(condition)) or not parts[3]:
            raise InputError(f"{condition!r} is no filter. Write FIELD=VALUE, or a bound such as 'price<=20'.")
        name, sign, value = parts.groups()
        if sign == "=":
            values.setdefault(name, []).append(value)
            continue
        end, inwards, tighter = ("max", -math.inf, min) if "<" in sign else ("min", math.inf, max)
        bound = _number(name, value) if "=" in sign else math.nextafter(_number(name, value), inwards)
        ends = ranges.setdefault(name, {})
        ends[end] = tighter(bound, ends.get(end, bound))
    if both := values.keys() & ranges.keys():
        raise InputError(f"The filter on {min(both)} has both a value and a bound. Give one or the other.")
    return {**values, **ranges}


class Filters:
    """The fields of the run's items, and then those of each table of added items."""

    def __init__(self, fields: Mapping[str, FieldArrays] | None, count: int) -> None:
        self.fields, self._are_stored = fields or {}, fields is not None
        self._parts = [(self.fields, count)]

    def add(self, fields: Mapping[str, FieldArrays], count: int) -> None:
        """`fields` lacks those that none of the added items has."""
        self._parts.append((fields, count))

    def conditions(self, where: Where) -> dict[str, list[Any]]:
        """For each field, the texts or the bounds of which an item must match one."""
        if not isinstance(where, Mapping):
            raise InputError("where must give each field its values, as in {'brand': ['Acme', 'Zenith']}.")
        conditions: dict[str, list[Any]] = {}
        for name, wanted in where.items():
            if name not in self.fields:
                raise InputError(self._no_field(str(name)))
            several = isinstance(wanted, Collection) and not isinstance(wanted, str | Mapping)
            values: Any = wanted if several else [wanted]
            read = _bounds if "numbers" in self.fields[name] else _text
            conditions[name] = [read(name, value) for value in values]
        return conditions

    def matching(self, where: Where) -> np.ndarray:
        """Whether each item matches in all fields. An item without a value matches nothing."""
        conditions, parts = self.conditions(where), []
        for fields, count in self._parts:
            parts.append(np.ones(count, bool))
            for name, alternatives in conditions.items():
                parts[-1] &= _matching_any(fields[name], alternatives, count) if name in fields else False
        return np.concatenate(parts)

    def _no_field(self, name: str) -> str:
        if not self._are_stored:
            return "This run was stored without the item fields that filters need. Train again, or use candidates."
        if not self.fields:
            return f"The items have no field {name!r}, nor any other. Train on an items table that has this column."
        listed = f"They have: {', '.join(self.fields)}."
        return f"The items have no field {name!r} to filter on. {nearest(name, self.fields, listed)}"


def _matching_any(field: FieldArrays, alternatives: list[Any], count: int) -> np.ndarray:
    found = np.zeros(count, bool)
    for wanted in alternatives:
        if isinstance(wanted, str):
            found[items_with(field, wanted)] = True
        else:
            found |= (wanted[0] <= field["numbers"]) & (field["numbers"] <= wanted[1])
    return found


def _text(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        raise InputError(f"The field {name} holds no numbers, so it takes no range. Give one or more of its values.")
    if not isinstance(value, str | int | float | np.generic):
        raise InputError(f"The filter on {name} takes a text or a list of texts, not {value!r:.60}.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _bounds(name: str, value: Any) -> _Bounds:
    if not isinstance(value, Mapping):
        return _number(name, value), _number(name, value)
    if not value or not value.keys() <= {"min", "max"}:
        raise InputError(f"A range of {name} has the keys min, max or both, not {dict(value)!r:.60}.")
    return _number(name, value.get("min", -math.inf)), _number(name, value.get("max", math.inf))


def _number(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not math.isnan(number := float(value)):
            return number
    raise InputError(f"The filter on {name} needs a number, such as 19.5, not {value!r:.60}.")
