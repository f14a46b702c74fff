"""argparse with one-line errors that offer the nearest option."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from dataset_converters.errors import InputError, nearest

if TYPE_CHECKING:
    from dataset_converters.web import Web


class Parser(argparse.ArgumentParser):
    def __init__(self, *, open_ended: bool = False, **kwargs: Any) -> None:
        """An open-ended command takes any `--name=value`, and gets them as `options`."""
        super().__init__(allow_abbrev=False, **kwargs)
        self.open_ended = open_ended

    def add_argument(self, *names: str, **kwargs: Any) -> argparse.Action:
        """`--a-b` may also be written `--a_b`, as RecBole's options are, and the other way round."""
        action = super().add_argument(*names, **kwargs)
        for name in (name for name in names if name.startswith("--")):
            for spelling in (name[2:].replace("-", "_"), name[2:].replace("_", "-")):
                self._option_string_actions[f"--{spelling}"] = action
        return action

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


def feature(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError(f"'{text}' needs a modality's name, as in audio=vectors.npy")
    return name, path


def add_web_options(parser: Parser, *, publishers: bool = True) -> None:
    parser.set_defaults(base_url="", photo_base_url="")
    if publishers:
        parser.add_argument("--base_url", metavar="URL", help="a mirror of the publisher")
        parser.add_argument("--photo_base_url", metavar="URL", help="a mirror of Amazon's photo host")
    parser.add_argument("--cache_dir", default="", metavar="DIR", help="where downloads are kept")
    switch: dict[str, Any] = {"nargs": "?", "const": "true", "type": str.lower, "choices": ("true", "false")}
    parser.add_argument("--download_photos", default="true", help="default: true", **switch)
    parser.add_argument("--allow_private_addresses", default="false", help="for photos (default: false)", **switch)


def web_of(given: argparse.Namespace) -> "Web":
    from dataset_converters.web import Web

    switches = given.download_photos == "true", given.allow_private_addresses == "true"
    return Web(given.base_url, given.photo_base_url, *switches, given.cache_dir)
