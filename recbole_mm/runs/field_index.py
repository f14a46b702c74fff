"""An item field as arrays, in which the items that have a value are found without reading the others."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from recbole_mm.runs.arrays import group, pack_bytes, unpack_bytes

FIELDS = "fields"
FieldArrays = Mapping[str, np.ndarray]


def _key(value: str) -> bytes:
    """Case does not count, and a space is the `_` that an atomic file's lists have in its place."""
    return "_".join(value.casefold().split()).encode(errors="replace")


def pack_numbers(numbers: np.ndarray) -> dict[str, Any]:
    """A number for each item, which is NaN where it has none."""
    return {"numbers": np.asarray(numbers, np.float64)}


def pack_categories(
    cells: Sequence[str], codes: np.ndarray, split: Callable[[str], Iterable[str]] | None
) -> dict[str, Any]:
    """An inverted index. Item n has `cells[codes[n]]`, which `split` parts into values if the field holds lists."""
    keys = [set(filter(None, map(_key, split(cell) if split else [cell]))) for cell in cells]
    values = sorted(set().union(*keys))
    places = {value: place for place, value in enumerate(values)}
    columns, starts = [places[key] for own in keys for key in own], np.cumsum([0, *map(len, keys)])
    of_cells = sparse.csr_matrix((np.ones(len(columns), bool), columns, starts), (len(cells), len(values)))
    index = of_cells[codes].tocsc()
    return pack_bytes("values", values) | {"starts": index.indptr, "items": index.indices, "is_list": bool(split)}


def items_with(field: FieldArrays, value: str) -> np.ndarray:
    """The places of the items that have a value of a categorical field."""
    text, ends, key = field["values/bytes"], field["values/ends"], _key(value)

    def value_at(place: int) -> bytes:
        return text[ends[place] : ends[place + 1]].tobytes()

    place = bisect_left(range(len(ends) - 1), key, key=value_at)
    if place == len(ends) - 1 or value_at(place) != key:
        return field["items"][:0]
    return field["items"][field["starts"][place] : field["starts"][place + 1]]


def pack_fields(fields: Mapping[str, FieldArrays]) -> dict[str, Any]:
    """A field's name may hold any character, so the arrays go by its place among `names`."""
    arrays = pack_bytes("names", [name.encode() for name in fields])
    arrays |= {f"{place}/{part}": array for place, field in enumerate(fields.values()) for part, array in field.items()}
    return {f"{FIELDS}/{name}": array for name, array in arrays.items()}


def unpack_fields(arrays: Mapping[str, np.ndarray]) -> dict[str, FieldArrays] | None:
    """None if the run was stored without its items' fields."""
    if not (stored := group(arrays, FIELDS)):
        return None
    places = range(len(stored["names/ends"]) - 1)
    return {unpack_bytes(stored, "names", place).decode(): group(stored, str(place)) for place in places}
