"""The version of the run format, and the errors for files that this release cannot read."""

from pathlib import Path

from dataset_converters.errors import InputError

FORMAT_VERSION = 2


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} was written by a later release, in format {version}, and this one reads up to format "
            f"{FORMAT_VERSION}. Upgrade recbole-mm."
        )


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged ({cause}). Copy it again, or train again.")
