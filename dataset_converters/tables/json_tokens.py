"""Cuts a block of JSON Lines into tokens, and checks them.

Arrow's own JSON reader gives a column one type. It refuses the ids 7 and "7a" in one file, rounds long numbers and
takes some text for dates. So NumPy finds the tokens, and Arrow takes their text from the block's bytes.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.errors import InputError
from dataset_converters.tables import arrays, streams

STRING, BARE, NEWLINE, COLON, COMMA = b'"0\n:,'
_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?"
_DECODER = json.JSONDecoder(parse_int=str, strict=False)
# Tables for `bytes.translate`.
_KIND = bytes(byte if byte in b'"\n:,[]{}' else 0 if byte in b" \t" else BARE for byte in range(256))
_STEP = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))


class Tokens(NamedTuple):
    """A leaf is a string, which may be a key, or a bare value such as a number."""

    kinds: np.ndarray  # of each token: its punctuation, NEWLINE, STRING or BARE
    depths: np.ndarray  # the brackets that are open after each token
    leaves: np.ndarray  # the tokens that are leaves
    texts: pa.Array  # of each leaf, trimmed. Numbers stay as they are written, because they may be ids.

    def keys(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each leaf is a key, and the leaves that are keys of a line's own object."""
        is_key = self.kinds[self.leaves + 1] == COLON
        return is_key, np.flatnonzero(is_key & (self.depths[self.leaves] == 1))

    def lines(self, leaves: np.ndarray) -> np.ndarray:
        """The line of each of these leaves, from 0."""
        return np.searchsorted(np.flatnonzero(self.kinds == NEWLINE), self.leaves[leaves])


class Dialect(NamedTuple):
    quotes: str
    find_quotes: Callable[[np.ndarray], np.ndarray]  # in bytes that have no escaped quote
    unescape: Callable[[str], str]
    words: Mapping[str, str]  # the bare values other than numbers, and their text
    refusal: Callable[[str], str]  # what is wrong with a line


def _refusal(line: str) -> str:
    try:
        _DECODER.decode(line)
        cause = "it holds another kind of value"
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
    return f"not a JSON object ({cause}). Write one whole object a line."


JSON = Dialect(
    '"',
    lambda data: np.flatnonzero(data == STRING),
    lambda text: _DECODER.decode(f'"{text}"'),
    {"true": "True", "false": "False", "null": "", "NaN": "", "Infinity": "inf", "-Infinity": "-inf"},
    _refusal,
)


def json_object(path: Path, number: int, text: str) -> dict[str, Any]:
    """One object as Python's values, with whole numbers as text."""
    with suppress(ValueError, RecursionError):
        if isinstance(record := _DECODER.decode(text), dict):
            return record
    raise InputError(f"{path}, line {number}: {_refusal(text)}")


def tokens_of(path: Path, numbers: Iterable[int], block: bytes, dialect: Dialect = JSON) -> Tokens:
    """`numbers` are those of the block's lines in the file."""
    try:
        return _tokenize(block, dialect)
    except (ValueError, RecursionError):
        # An error is certain, so a slow pass may look for its line.
        for number, line in zip(numbers, block.splitlines(keepends=True), strict=False):
            try:
                _tokenize(line, dialect)
            except (ValueError, RecursionError):
                raise InputError(f"{path}, line {number}: {dialect.refusal(line.decode())}") from None
        raise


def _tokenize(block: bytes, dialect: Dialect) -> Tokens:
    """Raises ValueError unless each line is blank or one object."""
    if escapes := b"\\" in block:
        # Spelt by their numbers, escaped backslashes and quotes cannot be taken for plain ones.
        for mark in "\\" + dialect.quotes:
            block = block.replace(f"\\{mark}".encode(), f"\\u{ord(mark):04x}".encode())
    data = np.frombuffer(block, np.uint8)
    quotes = dialect.find_quotes(data)
    quotes[::2] += 1
    # Strings are the odd pieces. The even ones make the skeleton, in which each string is its two quotes.
    pieces = arrays.sliced(block, np.concatenate([[0], quotes, [len(block)]]))
    skeleton = arrays.bytes_of(pieces.take(np.arange(0, len(pieces), 2))).to_pybytes()
    if len(quotes) % 2 or skeleton.count(b"\n") != np.count_nonzero(data == NEWLINE):
        raise ValueError("a string is left open")
    if "'" in dialect.quotes:
        skeleton = skeleton.replace(b"'", b'"').replace(b'u"', b'"')
    strings = pieces.take(np.arange(1, len(pieces), 2))
    strings = pc.utf8_trim_whitespace(_unescaped(strings, dialect) if escapes else strings)

    kinds = np.frombuffer(skeleton.translate(_KIND), np.uint8)
    edges = np.flatnonzero(np.diff(kinds == BARE, prepend=False))
    bare = arrays.sliced(skeleton, np.append(edges, len(skeleton))).take(np.arange(0, len(edges), 2))
    starts = (kinds != 0) & (kinds != BARE)
    starts[edges[::2]] = True
    starts[np.flatnonzero(kinds == STRING)[1::2]] = False
    kinds = kinds[starts]
    _check_grammar(kinds.tobytes())

    leaves = np.flatnonzero((kinds == STRING) | (kinds == BARE))
    is_bare = kinds[leaves] == BARE
    bare_before = is_bare.cumsum()
    order = np.where(is_bare, len(strings) + bare_before - 1, np.arange(len(leaves)) - bare_before)
    depths = np.frombuffer(kinds.tobytes().translate(_STEP), np.int8).cumsum(dtype=np.int32)
    return Tokens(kinds, depths, leaves, pa.concat_arrays([strings, _spelt(bare, dialect.words)]).take(order))


def _check_grammar(kinds: bytes) -> None:
    """Without their text, most lines are alike, and the standard parser checks each such shape once."""
    for shape in streams.lines_of(kinds).unique().to_pylist():
        if shape != "\n" and not isinstance(json.loads(shape.replace('"', '""')), dict):
            raise ValueError("a line is no object")


def _unescaped(strings: pa.Array, dialect: Dialect) -> pa.Array:
    return arrays.edited(
        strings, "\\", lambda text: dialect.unescape(text.replace(r"\u0000", "")).replace("\r\n", "\n")
    )


def _spelt(bare: pa.Array, words: Mapping[str, str]) -> pa.Array:
    codes = bare.dictionary_encode()
    values = codes.dictionary
    if not arrays.mask_of(pc.match_substring_regex(values, f"^({'|'.join([_NUMBER, *words])})$")).all():
        raise ValueError("a bare value is no number or known word")
    values = pc.if_else(pc.ends_with(values, ".0"), pc.utf8_slice_codeunits(values, 0, -2), values)
    spellings = pa.array(words.values(), arrays.TEXT).take(pc.index_in(values, pa.array(words, arrays.TEXT)))
    return pc.coalesce(spellings, values).take(codes.indices)
