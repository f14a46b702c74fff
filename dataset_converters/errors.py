"""The one error that a user's mistake raises."""

import difflib
import errno
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a file, a setting or a name. The message gives the cause and the fix."""


def nearest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the known name most like `name`, or else `otherwise`."""
    spellings = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f"Did you mean '{spellings[matches[0]]}'?" if matches else otherwise


def full_disk(error: BaseException | None) -> OSError | None:
    """The lack of space behind `error`, if that is its cause. Libraries wrap it in errors of their own."""
    while error and not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
        error = error.__cause__ or error.__context__
    return error if isinstance(error, OSError) else None


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
