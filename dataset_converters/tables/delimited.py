"""Cuts delimited text into cells, a block of lines at a time.

Arrow's own CSV reader cannot fill a short row or tell on which line a row starts, and it lets an open quote swallow the
rows below. So NumPy finds where the cells end, and Arrow takes them from the block's bytes.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters.errors import InputError
from dataset_converters.tables import arrays, streams
from dataset_converters.tables.rows import Ragged

MAX_CELL_CHARACTERS = 10_000_000
_NEWLINE, _SPACE, _QUOTE = b'\n "'
_MEND_QUOTE = "Close the quote, and double any quote inside quoted text."


class _Quotes(NamedTuple):
    """Where each quoted cell opens and closes. The last may still be open."""

    opening: np.ndarray
    closing: np.ndarray


def quoted(path: Path, separator: str, encoding: str, first_line: int = 1) -> Iterator[Ragged]:
    """The rows from `first_line` on. A quoted cell may hold separators, line breaks and doubled quotes."""
    if len(separator.encode()) != 1:
        raise InputError(f"{path} cannot be parted at '{separator}'. Use one ASCII character, such as a tab.")

    # Tab-separated files are often written without quoting, so a quote that opens a title must not
    # swallow the rows below. That reading is safe when every line has the same number of cells.
    @cache
    def literal() -> bool:
        return separator == "\t" and _has_even_lines(path, encoding, first_line)

    line, rest, mark = first_line, b"", ord(separator)
    for _, block in streams.blocks(path, encoding, first_line):
        block = rest + block
        data = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero((data == mark) | (data == _NEWLINE))
        if mark == _SPACE:  # a run of spaces is one separator
            ends = ends[(data[ends] == _NEWLINE) | ~np.isin(data[ends - 1], (_SPACE, _NEWLINE))]
        breaks = ends[data[ends] == _NEWLINE]
        quotes = _Quotes(ends[:0], ends[:0])
        if b'"' in block and literal():
            quotes = _whole_cell_quotes(data, ends)
        elif b'"' in block:
            quotes = _find_quotes(data, mark)
            stray = ~np.isin(data[_past_spaces(data, quotes.closing + 1, 1, mark)], (mark, _NEWLINE))
            if stray.any():
                where = line + np.searchsorted(breaks, quotes.opening[stray.argmax()])
                raise InputError(f"{path}, line {where}: {separator!r} expected after '\"'. {_MEND_QUOTE}")
            ends = ends[np.searchsorted(quotes.opening, ends) == np.searchsorted(quotes.closing, ends)]
        offsets = np.append(0, np.flatnonzero(data[ends] == _NEWLINE) + 1)
        bounds = np.append(0, ends[: offsets[-1]] + 1)
        one_line_each = len(offsets) > len(breaks)
        lines = line + (np.arange(len(offsets)) if one_line_each else np.searchsorted(breaks, bounds[offsets]))
        line, rest = int(lines[-1]), block[bounds[-1] :]
        if len(offsets) > 1:
            yield _checked(path, Ragged(lines[:-1], _cells(block, bounds, quotes), offsets))
        if len(rest) > 4 * MAX_CELL_CHARACTERS:  # the most that UTF-8 takes for a cell within the limit
            break
    if rest:
        raise InputError(f"{path}, line {line}: unexpected end of data. {_MEND_QUOTE}")


def unquoted(path: Path, separator: str, encoding: str, width: int) -> Iterator[Ragged]:
    """Each line as at most `width` cells. The last keeps any further separators."""
    for line, block in streams.blocks(path, encoding):
        rows = pc.split_pattern(streams.lines_of(block), separator, max_splits=width - 1)
        yield Ragged.of(line + np.arange(len(rows)), rows)


def _has_even_lines(path: Path, encoding: str, first_line: int) -> bool:
    counts: set[int] = set()
    for _, block in streams.blocks(path, encoding, first_line):
        data = np.frombuffer(block, np.uint8)
        breaks = np.flatnonzero(data == _NEWLINE)
        tabs = np.diff(np.searchsorted(np.flatnonzero(data == ord("\t")), breaks), prepend=0)
        counts.update(np.unique(tabs[np.diff(breaks, prepend=-1) > 1]).tolist())
        if len(counts) > 1:
            return False
    return True


def _whole_cell_quotes(data: np.ndarray, ends: np.ndarray) -> _Quotes:
    """Where quotes cannot hold a separator, only a cell that is properly quoted from end to end loses them."""
    bounds = np.append(0, ends + 1)
    cells = np.flatnonzero(data[bounds[:-1]] == _QUOTE)
    whole = pc.match_substring_regex(arrays.sliced(data, bounds).take(cells), r'^"(?:[^"]|"")*"[\t\n]$')
    cells = cells[arrays.mask_of(whole)]
    return _Quotes(bounds[cells], ends[cells] - 1)


def _find_quotes(data: np.ndarray, mark: int) -> _Quotes:
    """Follow the runs of quotes. One of even length never enters or leaves a quoted cell.

    One of odd length leaves the cell that it is in. Outside, it opens one if it stands at a cell's start, and is plain
    text otherwise, as in `12" pizza`. So we are inside after an odd number of odd runs that all stand at a start.
    """
    places = np.flatnonzero(data == _QUOTE)
    apart = np.diff(places) > 1
    first, last = places[np.append(True, apart)], places[np.append(apart, True)]
    odd = (last - first) % 2 == 0
    # Before the block's first byte, -1 finds the line break that ends the block.
    at_start = np.isin(data[_past_spaces(data, first - 1, -1, mark)], (mark, _NEWLINE))
    toggles = np.cumsum(odd & at_start)
    inside_after = (toggles - np.maximum.accumulate(np.where(odd & ~at_start, toggles, 0))) % 2 == 1
    inside_before = np.append(False, inside_after[:-1])
    return _Quotes(first[at_start & ~inside_before], last[(inside_before | at_start) & ~inside_after])


def _past_spaces(data: np.ndarray, places: np.ndarray, step: int, mark: int) -> np.ndarray:
    """From each place, the nearest in the direction of `step` that holds no padding."""
    if mark == _SPACE or not (data[places] == _SPACE).any():
        return places
    solid = np.flatnonzero(data != _SPACE)
    return solid[np.searchsorted(solid, places) if step > 0 else np.searchsorted(solid, places, "right") - 1]


def _cells(block: bytes, bounds: np.ndarray, quotes: _Quotes) -> pa.Array:
    """Separators and enclosing quotes become spaces, which trimming then drops."""
    data = np.frombuffer(block, np.uint8).copy()
    data[bounds[1:] - 1] = data[quotes.opening] = data[quotes.closing] = _SPACE
    cells = pc.utf8_trim_whitespace(arrays.sliced(data, bounds))
    if len(quotes.opening) and b'""' in block:
        is_quoted = np.diff(np.searchsorted(quotes.opening, bounds)) > 0
        cells = pc.if_else(is_quoted, pc.replace_substring(cells, '""', '"'), cells)
    return cells


def _checked(path: Path, rows: Ragged) -> Ragged:
    """Refuse a cell that is too long, and empty the code fence with which a pasted table may end."""
    lines, cells, offsets = rows
    if cells.nbytes > MAX_CELL_CHARACTERS and (long := pc.utf8_length(cells).to_numpy() > MAX_CELL_CHARACTERS).any():
        line = lines[np.searchsorted(offsets, long.argmax(), "right") - 1]
        raise InputError(f"{path}, line {line}: a cell of over {MAX_CELL_CHARACTERS:,} characters. {_MEND_QUOTE}")
    alone = offsets[:-1][np.diff(offsets) == 1]
    fences = alone[arrays.mask_of(pc.equal(cells.take(alone), "```"))]
    if len(fences):
        cells = pc.if_else(np.isin(np.arange(len(cells)), fences), arrays.literal(""), cells)
    return Ragged(lines, cells, offsets)
