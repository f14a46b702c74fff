"""argparse with one-line errors that offer the nearest option. An option either takes effect or is refused."""

import argparse
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from dataset_converters.errors import InputError, nearest

if TYPE_CHECKING:
    from dataset_converters.downloads.web import Web

Condition = Callable[[argparse.Namespace], object]

RUNS_MODEL: dict[str, Any] = {
    "metavar": "FILE.py:CLASS",
    "help": "the run's model, if it is your own and its code is needed",
}
PHOTO_OPTIONS = ("--download_photos", "--allow_private_addresses", "--photo_base_url")
SWITCH: dict[str, Any] = {"nargs": "?", "const": "true", "type": str.lower, "choices": ("true", "false")}
_WEB_OPTIONS: dict[str, dict[str, Any]] = {
    "--base_url": {"default": "", "metavar": "URL", "help": "a mirror of the publisher"},
    "--photo_base_url": {"default": "", "metavar": "URL", "help": "a mirror of Amazon's photo host"},
    "--cache_dir": {"default": "", "metavar": "DIR", "help": "where downloads are kept"},
    "--download_photos": {"default": "true", "help": "default: true", **SWITCH},
    "--allow_private_addresses": {"default": "false", "help": "for photos (default: false)", **SWITCH},
}


class Parser(argparse.ArgumentParser):
    def __init__(self, *, open_ended: bool = False, **kwargs: Any) -> None:
        """An open-ended command takes any `--name=value`, and gets them as `options`."""
        super().__init__(allow_abbrev=False, **kwargs)
        self.open_ended = open_ended
        self._given: list[argparse.Action] = []
        self._refusals: list[tuple[Collection[str], Condition, str]] = []

    def add_argument(self, *names: str, **kwargs: Any) -> argparse.Action:
        """`--a-b` may also be written `--a_b`, as RecBole's options are, and the other way round."""
        action = super().add_argument(*names, **kwargs)
        for name in (name for name in names if name.startswith("--")):
            for spelling in (name[2:].replace("-", "_"), name[2:].replace("_", "-")):
                self._option_string_actions[f"--{spelling}"] = action
        return action

    def refuse(self, options: Collection[str], when: Condition, situation: str) -> None:
        """`options` do nothing `when` this holds of the arguments. `situation` says so, as in "without --items"."""
        self._refusals.append((options, when, situation))

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        if self._subparsers is None and not self.open_ended:
            for name in (word.partition("=")[0] for word in args or () if word.startswith("--")):
                if name not in self._option_string_actions:
                    hint = nearest(name, self._option_string_actions, f"See {self.prog} --help.")
                    raise InputError(f"There is no option '{name}'. {hint}")
        self._given = []
        arguments, rest = super().parse_known_args(args, namespace)
        self._check_together(arguments)
        if self.open_ended:
            arguments.options, rest = self._options(rest), []
        return arguments, rest

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        """argparse comes here once each time that an option is given, however it is spelt."""
        if action in self._given and not isinstance(action, argparse._AppendAction):
            raise _given_twice(" or ".join(action.option_strings))
        self._given.append(action)
        return super()._get_values(action, arg_strings)

    def _check_together(self, arguments: argparse.Namespace) -> None:
        for action in self._given:
            if action.type is feature:
                [(name, count)] = Counter(name for name, _ in getattr(arguments, action.dest)).most_common(1)
                if count > 1:
                    raise InputError(f"--feature names '{name}' twice. Give each modality one file.")
        given = [name for action in self._given for name in action.option_strings]
        for options, when, situation in self._refusals:
            if (idle := [name for name in given if name in options]) and when(arguments):
                raise InputError(f"{idle[0]} has no effect {situation}. Leave it out.")

    def _options(self, words: list[str]) -> dict[str, str]:
        options = {}
        while words:
            name, equals, value = words.pop(0).partition("=")
            if not name.startswith("--"):
                self.error(f"'{name}' is not an option; write --name=value")
            if not equals:
                value = words.pop(0) if words and not words[0].startswith("--") else "true"
            setting = name[2:].replace("-", "_")
            if setting in options:
                raise _given_twice(f"--{setting}")
            options[setting] = value
        return options

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _given_twice(option: str) -> InputError:
    return InputError(f"{option} is given twice, and only one would count. Give it once.")


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def feature(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not path:
        raise argparse.ArgumentTypeError(f"'{text}' needs a modality's name, as in audio=vectors.npy")
    return name, path


def add_web_options(parser: Parser, *names: str) -> None:
    """A command takes only those that it can use. The others keep their defaults, for `web_of`."""
    parser.set_defaults(**{name[2:]: option["default"] for name, option in _WEB_OPTIONS.items()})
    for name in names:
        parser.add_argument(name, **_WEB_OPTIONS[name])
    # Without a publisher's files, photos are all that the cache would get.
    for_photos = ["--allow_private_addresses", "--photo_base_url", *([] if "--base_url" in names else ["--cache_dir"])]
    parser.refuse(for_photos, lambda given: given.download_photos == "false", "with --download_photos=false")


def web_of(given: argparse.Namespace) -> "Web":
    from dataset_converters.downloads.web import Web

    switches = given.download_photos == "true", given.allow_private_addresses == "true"
    return Web(given.base_url, given.photo_base_url, *switches, given.cache_dir)
