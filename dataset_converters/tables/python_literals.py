"""Lines that are Python dictionaries, read as a dialect of JSON. Python's own parser never sees them."""

import warnings

import numpy as np

from dataset_converters.tables.json_tokens import Dialect


def _quotes(data: np.ndarray) -> np.ndarray:
    """The quotes that open or close a string, which may hold quotes of the other kind.

    Let the state be 0 outside, 1 within single quotes and 2 within double ones. A single quote turns x into 1 - x and a
    double one into 2 - x, modulo 3, so each state is an alternating sum.
    """
    places = np.flatnonzero((data == ord("'")) | (data == ord('"')))
    terms = 1 + (data[places] == ord('"')).view(np.int8)
    terms[1::2] *= -1
    sums = terms.cumsum(dtype=np.int32)
    sums[1::2] *= -1
    return places[np.diff(sums % 3, prepend=0) != 0]


def _unescaped(text: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
        return text.replace(r"\x00", "").encode("raw_unicode_escape").decode("unicode_escape")


def _refusal(line: str) -> str:
    return "not a plain Python dictionary. Mend or delete the line."


PYTHON = Dialect("\"'", _quotes, _unescaped, {"True": "True", "False": "False", "None": ""}, _refusal)
