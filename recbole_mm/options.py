"""Reads and checks the values of options that no class declares, such as RecBole's. The default gives the type."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, Protocol

import yaml

from dataset_converters.errors import InputError, first_line, nearest
from dataset_converters.files import PlainLoader

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list such as [10,20]",
    dict: "a mapping such as '{name: value}'",
}
# Endings of options that count something of which there must be at least one.
_AT_LEAST_ONE = ("_size", "_heads", "_tokens", "_k", "_count", "_interval", "_seconds", "min_steps")
_SHARES = ("dropout", "text_weight", "_share")


class Options(Protocol):
    """RecBole's Config, or a dictionary."""

    def __getitem__(self, name: str, /) -> Any: ...

    def __setitem__(self, name: str, value: Any, /) -> None: ...


def choice(config: Options, name: str, allowed: Collection[str]) -> str:
    value = config[name]
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} cannot be '{value}'. Choose one of: {', '.join(allowed)}.")
    return value


def as_list(value: str | list[str] | None) -> list[str]:
    """Names as a list; RecBole's own Config leaves `a,b` as text."""
    return value.split(",") if isinstance(value, str) and value else list(map(str, value or []))


@contextmanager
def refusals(task: str) -> Iterator[None]:
    """RecBole refuses settings with assorted exceptions; put them as the user's mistake."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, RuntimeError, AssertionError) as error:
        raise InputError(f"RecBole cannot {task}: {first_line(error)}.") from error


def unknown_option(name: str, model: str, known: Collection[str]) -> InputError:
    return InputError(f"{model} has no option '{name}'. {nearest(name, known, 'See docs/settings.md.')}")


def checked(name: str, value: Any, default: Any, *, whole_numbers: bool = True) -> Any:
    """`value` as the type of `default`. Text, as from a command line, is parsed but never evaluated."""
    kind = type(default)
    if isinstance(value, PurePath):
        value = str(value)
    if isinstance(value, str) and kind is not str:
        value = parse(f"[{value}]" if kind is list and not value.startswith("[") else value)
    if isinstance(value, tuple):
        value = list(value)
    if isinstance(value, dict):
        value = {key: str(entry) if isinstance(entry, PurePath) else entry for key, entry in value.items()}
    if default is None or (value is None and kind not in (int, float)):
        return value
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if number and kind in (str, list):
        return str(value) if kind is str else [value]
    if number and (kind is float or (kind is int and (not whole_numbers or float(value).is_integer()))):
        least = 1 if name.endswith(_AT_LEAST_ONE) and default >= 1 else 0
        if default >= 0 and not least <= value < float("inf"):
            raise InputError(f"{name} must be at least {least}, not {value}.")
        if name.endswith(_SHARES) and value > 1:
            raise InputError(f"{name} must be between 0 and 1, not {value}.")
        return kind(value) if whole_numbers else value
    if type(value) is not kind:
        raise InputError(f"{name} must be {_KINDS.get(kind, kind.__name__)}, not {value!r}.")
    return value


def parse(text: str) -> Any:
    try:
        return None if text == "None" else yaml.load(text, PlainLoader)
    except (yaml.YAMLError, ValueError, RecursionError):
        return text
