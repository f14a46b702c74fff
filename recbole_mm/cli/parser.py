"""argparse with one-line errors that offer the nearest option."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from dataset_converters.errors import InputError, nearest


class Parser(argparse.ArgumentParser):
    def __init__(self, *, open_ended: bool = False, **kwargs: Any) -> None:
        """An open-ended command takes any `--name=value`, and gets them as `options`."""
        super().__init__(allow_abbrev=False, **kwargs)
        self.open_ended = open_ended

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        if self._subparsers is None and not self.open_ended:
            for name in (word.partition("=")[0] for word in args or () if word.startswith("--")):
                if name not in self._option_string_actions:
                    hint = nearest(name, self._option_string_actions, f"See {self.prog} --help.")
                    raise InputError(f"There is no option '{name}'. {hint}")
        arguments, rest = super().parse_known_args(args, namespace)
        if self.open_ended:
            arguments.options, rest = self._options(rest), []
        return arguments, rest

    def _options(self, words: list[str]) -> dict[str, str]:
        options = {}
        while words:
            name, equals, value = words.pop(0).partition("=")
            if not name.startswith("--"):
                self.error(f"'{name}' is not an option; write --name=value")
            if not equals:
                value = words.pop(0) if words and not words[0].startswith("--") else "true"
            options[name[2:].replace("-", "_")] = value
        return options

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
