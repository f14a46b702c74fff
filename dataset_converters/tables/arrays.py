"""Arrow arrays of text, to and from bytes and pandas, without a Python string for each cell."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()  # what pandas' `string[pyarrow]` holds
_SPACES = bytes(byte for byte in range(128) if chr(byte).isspace())
_PLAIN_SPACES = bytes.maketrans(_SPACES, b" " * len(_SPACES))
_WIDE_SPACE = f"[{''.join(filter(str.isspace, map(chr, range(128, 0x3001))))}]"


def literal(text: str) -> pa.Scalar:
    """Arrow joins only text of one type."""
    return pa.scalar(text, TEXT)


def sliced(data: bytes | np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The UTF-8 text from each offset to the next. Nothing is copied."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, buffers)


def offsets_of(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)


def bytes_of(texts: pa.Array) -> pa.Buffer:
    """All the texts, end to end."""
    offsets = offsets_of(texts)
    return texts.buffers()[2][offsets[0] : offsets[-1]]


def mask_of(flags: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(flags, dtype=bool)


def filled(texts: pa.Array) -> np.ndarray:
    return np.diff(offsets_of(texts)) > 0


def concatenated(*parts: Any) -> Any:
    """Row by row. A part is an array, or a string that every row gets."""
    return pc.binary_join_element_wise(*(literal(part) if isinstance(part, str) else part for part in (*parts, "")))


def joined(texts: pa.Array, offsets: np.ndarray, mark: str) -> pa.Array:
    """One text for those from each offset to the next."""
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, texts), literal(mark))


def picked(texts: pa.Array, places: np.ndarray) -> pa.Array:
    """The text at each place, and an empty one where the place is -1."""
    absent = places < 0
    return texts.take(pa.array(places, mask=absent)).fill_null("") if absent.any() else texts.take(places)


def blanks(count: int) -> pa.Array:
    return sliced(b"", np.zeros(count + 1, np.int64))


def to_pandas(chunks: Sequence[pa.Array]) -> pd.arrays.ArrowStringArray:
    return pd.arrays.ArrowStringArray(pa.chunked_array(chunks, TEXT))


def whole(values: pd.Series | pd.Index) -> pa.Array:
    """One array, of the type that the values have. NaN becomes null."""
    found = pa.array(values, from_pandas=True)
    return found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found


def from_pandas(values: pd.Series | pd.Index) -> pa.Array:
    """Arrow-backed, categorical or object values as text, which is empty where they are missing."""
    return whole(values).cast(TEXT).fill_null("")


def single_spaced(texts: pa.Array, mark: str = " ") -> pa.Array:
    """Trimmed, with one `mark` for each run of white space."""
    texts = pc.utf8_trim_whitespace(texts)
    if not bytes_of(texts).to_pybytes().isascii():
        texts = pc.replace_substring_regex(texts, _WIDE_SPACE, " ")
    data = bytes_of(texts).to_pybytes()
    spaces = np.frombuffer(data.translate(_PLAIN_SPACES), np.uint8) == ord(" ")
    repeats = np.flatnonzero(spaces[1:] & spaces[:-1])
    marked = np.frombuffer(data.translate(bytes.maketrans(_SPACES, mark.encode() * len(_SPACES))), np.uint8)
    offsets = offsets_of(texts)
    return sliced(np.delete(marked, repeats), offsets - np.searchsorted(repeats, offsets))


def spelt_numbers(values: pa.Array) -> pa.Array:
    """The shortest text that reads back as the same float. A whole number has no point or exponent: it may be an id."""
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    integers = pa.array(np.where(is_whole, numbers, 0).astype(np.int64), mask=~is_whole).cast(TEXT)
    if is_whole.all():
        return integers
    return pc.coalesce(integers, pc.if_else(is_whole | np.isnan(numbers), None, values).cast(TEXT))


def places_in(wanted: Sequence[str], texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The first place of each wanted text, or -1."""
    return pc.index_in(pa.array(wanted, TEXT), texts).fill_null(-1).to_numpy()


def strings_at(texts: pa.Array | pa.ChunkedArray, places: np.ndarray) -> list[str]:
    """As `picked`, for code that needs Python's strings."""
    return np.append(texts.to_numpy(zero_copy_only=False), "")[places].tolist()


def edited(texts: pa.Array, marks: str, edit: Callable[[str], str]) -> pa.Array:
    """Apply a function of Python's to the texts that hold one of the ASCII `marks`.

    It is called once, on all of them with NUL in between, which no table holds. It must leave those as they are.
    """
    data, offsets = np.frombuffer(bytes_of(texts), np.uint8), offsets_of(texts)
    found = np.flatnonzero(np.logical_or.reduce([data == mark for mark in marks.encode()]))
    chosen = np.zeros(len(texts), bool)
    chosen[np.searchsorted(offsets, found + offsets[0], "right") - 1] = True
    if not chosen.any():
        return texts
    text = edit(joined(texts.filter(chosen), np.array([0, chosen.sum()]), "\0")[0].as_py())
    encoded = (text + "\0").encode(errors="replace")
    ends = np.flatnonzero(np.frombuffer(encoded, np.uint8) == 0)
    if len(ends) != chosen.sum():
        raise ValueError("a text holds NUL")
    parts = sliced(encoded.replace(b"\0", b""), np.append(0, ends - np.arange(len(ends))))
    return pc.replace_with_mask(texts, chosen, parts)
