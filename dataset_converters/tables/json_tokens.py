"""Cuts a block of JSON Lines into tokens, and checks them.

Arrow's own JSON reader gives a column one type. It refuses the ids 7 and "7a" in one file, rounds long numbers and
takes some text for dates. So NumPy finds the tokens, and Arrow takes their text from the block's bytes.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.errors import InputError
from dataset_converters.tables import arrays, streams

STRING, BARE, NEWLINE, COLON, COMMA = b'"0\n:,'
_BARE_VALUE = r"^(-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|true|false|null|NaN|-?Infinity)$"
_SPELLINGS = {"true": "True", "false": "False", "null": "", "NaN": ""}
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


def json_object(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
    else:
        if isinstance(record, dict):
            return record
        cause = "it holds another kind of value"
    raise InputError(f"{path}, line {number}: not a JSON object ({cause}). Write one whole object a line.")


def tokens_of(path: Path, first_line: int, block: bytes) -> Tokens:
    try:
        return tokenize(block)
    except (ValueError, RecursionError):
        # An error is certain, so a slow pass may look for its line and cause.
        for number, line in enumerate(block.decode().split("\n"), first_line):
            if line.strip(" \t"):
                json_object(path, number, line)
        raise


def tokenize(block: bytes) -> Tokens:
    """Raises ValueError unless each line is blank or one JSON object."""
    if escapes := b"\\" in block:
        # After this every quote opens or closes a string.
        block = block.replace(b"\\\\", rb"\u005c").replace(rb"\"", rb"\u0022")
    data = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(data == STRING)
    if (np.searchsorted(quotes, np.flatnonzero(data == NEWLINE)) % 2).any():
        raise ValueError("a string is left open")
    quotes[::2] += 1
    # Strings are the odd pieces. The even ones make the skeleton, in which each string is one quote.
    pieces = arrays.sliced(block, np.concatenate([[0], quotes, [len(block)]]))
    skeleton = arrays.bytes_of(pieces.take(np.arange(0, len(pieces), 2))).to_pybytes().replace(b'""', b'"')
    strings = pieces.take(np.arange(1, len(pieces), 2))
    strings = pc.utf8_trim_whitespace(_unescaped(strings) if escapes else strings)

    kinds = np.frombuffer(skeleton.translate(_KIND), np.uint8)
    edges = np.flatnonzero(np.diff(kinds == BARE, prepend=False))
    bare = arrays.sliced(skeleton, np.append(edges, len(skeleton))).take(np.arange(0, len(edges), 2))
    starts = (kinds != 0) & (kinds != BARE)
    starts[edges[::2]] = True
    kinds = kinds[starts]
    _check_grammar(kinds.tobytes())

    leaves = np.flatnonzero((kinds == STRING) | (kinds == BARE))
    is_bare = kinds[leaves] == BARE
    bare_before = is_bare.cumsum()
    order = np.where(is_bare, len(strings) + bare_before - 1, np.arange(len(leaves)) - bare_before)
    depths = np.frombuffer(kinds.tobytes().translate(_STEP), np.int8).cumsum(dtype=np.int32)
    return Tokens(kinds, depths, leaves, pa.concat_arrays([strings, _spelt(bare)]).take(order))


def _check_grammar(kinds: bytes) -> None:
    """Without their text, most lines are alike, and the standard parser checks each such shape once."""
    for shape in streams.lines_of(kinds).unique().to_pylist():
        if shape != "\n" and not isinstance(json.loads(shape.replace('"', '""')), dict):
            raise ValueError("a line is no object")


def _unescaped(strings: pa.Array) -> pa.Array:
    """The standard parser reads all that have an escape as one string. NUL, which no table holds, parts them."""
    backslashes = np.flatnonzero(np.frombuffer(arrays.bytes_of(strings), np.uint8) == ord("\\"))
    escaped = np.diff(np.searchsorted(backslashes, arrays.offsets_of(strings))) > 0
    if not escaped.any():
        return strings
    whole = arrays.joined(strings.filter(escaped), np.array([0, escaped.sum()]), "\0")[0].as_py()
    text = _DECODER.decode('"' + whole.replace(r"\u0000", r"\ufffd") + '"').replace("\r\n", "\n")
    parts = pc.split_pattern(pa.array([text.encode(errors="replace")], arrays.TEXT), "\0").values
    return pc.replace_with_mask(strings, escaped, parts)


def _spelt(bare: pa.Array) -> pa.Array:
    codes = bare.dictionary_encode()
    values = codes.dictionary
    if not arrays.mask_of(pc.match_substring_regex(values, _BARE_VALUE)).all():
        raise ValueError("a value is not JSON")
    values = pc.if_else(pc.ends_with(values, ".0"), pc.utf8_slice_codeunits(values, 0, -2), values)
    for word, spelling in _SPELLINGS.items():
        values = pc.if_else(pc.equal(values, word), arrays.literal(spelling), values)
    return values.take(codes.indices)
