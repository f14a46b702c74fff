"""Reads search spaces. RecBole's own reader passes a .hyper file's values to `eval`."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dataset_converters.errors import InputError, nearest
from dataset_converters.files import read_yaml
from dataset_converters.tables import streams
from recbole_mm.options import parse

# As RecBole's `params_dict` has it: kind, then option, then its values or bounds.
Space = dict[str, dict[str, list[Any]]]
_BOUNDS = {"uniform": "low, high", "quniform": "low, high, step", "loguniform": "log of low, log of high"}
_KINDS = ("choice", *_BOUNDS)


def read_space(source: Path | str | Mapping[str, Any]) -> Space:
    space: Space = {}
    if isinstance(source, Mapping):
        entries = _of_mapping(source, "The search space")
    elif Path(source).suffix.lower() in (".yaml", ".yml"):
        entries = _of_mapping(read_yaml(Path(source)), str(source))
    else:
        entries = _of_lines(Path(source))
    for place, name, kind, values in entries:
        if kind not in _KINDS:
            raise InputError(f"{place}: there is no kind '{kind}'. {nearest(kind, _KINDS, 'Use ' + ', '.join(_KINDS))}")
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"{place}: {name} needs a list of plain values, such as [0.1, 0.01].")
        if any(name in options for options in space.values()):
            raise InputError(f"{place}: {name} is given twice. Keep one.")
        if kind in _BOUNDS and not _are_bounds(values, _BOUNDS[kind].count(",") + 1):
            raise InputError(f"{place}: {kind} needs the numbers {_BOUNDS[kind]}.")
        space.setdefault(kind, {})[name] = list(values)
    if not space:
        raise InputError(f"{source} names no option to search. Write lines such as: learning_rate choice [0.01,0.001]")
    return space


def _are_bounds(values: Any, count: int) -> bool:
    return len(values) == count and all(isinstance(value, int | float) for value in values) and values[0] < values[1]


def _of_mapping(mapping: Mapping[str, Any], place: str) -> list[tuple[str, str, str, Any]]:
    """`name: [values]`, `name: {kind: bounds}`, or RecBole's `kind: {name: values}`."""
    entries = []
    for key, value in mapping.items():
        for inner, values in value.items() if isinstance(value, Mapping) else [("choice", value)]:
            entries.append((place, inner, key, values) if key in _KINDS else (place, key, str(inner), values))
    return entries


def _of_lines(path: Path) -> list[tuple[str, str, str, Any]]:
    entries = []
    for number, line in enumerate(streams.lines(path), 1):
        if words := line.partition("#")[0].split(maxsplit=2):
            name, kind, text = [*words, "", ""][:3]
            try:
                values = ast.literal_eval(text.strip())
            except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                values = None if "(" in text else parse(text)  # words without quotes
            entries.append((f"{path}, line {number}", name, kind.lower(), values))
    return entries
