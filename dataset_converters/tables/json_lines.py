"""Reads JSON Lines as columns of text: one for each key that any line has."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.tables import arrays, streams
from dataset_converters.tables.json_tokens import COMMA, Tokens, tokens_of
from dataset_converters.tables.rows import LIST_MARK, Batch, check_size
from dataset_converters.tables.threads import prefetched


def batches(path: Path, encoding: str = "utf-8-sig", only: Sequence[str] = ()) -> Iterator[Batch]:
    """With `only`, the columns are just those keys."""
    place = {name: number for number, name in enumerate(only)}
    count = 0
    blocks = streams.blocks(path, encoding)
    for first_line, tokens in prefetched(
        (line, tokens_of(path, itertools.count(line), block)) for line, block in blocks
    ):
        is_key, keys = tokens.keys()
        names = tokens.texts.take(keys).dictionary_encode()
        found = names.dictionary.to_pylist()
        for name in () if only else found:
            place.setdefault(name, len(place))
        lines = tokens.lines(keys)
        opens_row = np.diff(lines, prepend=-1) > 0
        count += int(opens_row.sum())
        check_size(path, count, len(place))
        values, places = _values(tokens, is_key, keys)
        # The grid's last row takes the keys that are not wanted.
        grid = np.full((len(place) + 1, opens_row.sum()), -1)
        columns = np.array([place.get(name, -1) for name in found], np.int64)
        grid[columns[names.indices.to_numpy()], opens_row.cumsum() - 1] = places
        yield Batch(first_line + lines[opens_row], list(place), [arrays.picked(values, each) for each in grid[:-1]])


def _values(tokens: Tokens, is_key: np.ndarray, keys: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Texts, and the place among them of each key's value. Nested values read `a | b`, or `name: a | other: b`."""
    if tokens.depths.max() <= 1:
        return tokens.texts, keys + 1
    shown = is_key | arrays.filled(tokens.texts)
    shown[keys] = False
    pieces = np.flatnonzero(shown)
    if not len(pieces):
        return tokens.texts, np.full(len(keys), -1)
    offsets = np.searchsorted(pieces, np.append(keys, len(shown)))
    # A nested key's value has ended where a comma stands at its depth, or its bracket closes.
    levels = 2 * tokens.depths - (tokens.kinds == COMMA)
    has_value = np.minimum.reduceat(levels, tokens.leaves[pieces]) >= levels[tokens.leaves[pieces]]
    endings = np.where(is_key[pieces] & has_value, 1, 2)
    endings[offsets[offsets > 0] - 1] = 0
    marks = pa.array([colon + ending for colon in ("", ":") for ending in ("", " ", LIST_MARK)], arrays.TEXT)
    texts = arrays.concatenated(tokens.texts.take(pieces), pc.take(marks, endings + 3 * is_key[pieces]))
    return arrays.sliced(arrays.bytes_of(texts), arrays.offsets_of(texts)[offsets]), np.arange(len(keys))
