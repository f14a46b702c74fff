"""Named arrays and plain values in one safetensors file, with checksums. Reading one can run no code.

The safetensors library copies each array, both to write it to a stream and to read it, so the layout is made here:
the header's length in eight bytes, the header as JSON, and then the arrays' bytes.
"""

import json
import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from dataset_converters.files import atomic_file
from recbole_mm.runs.version import FORMAT_VERSION, check_version, damaged

_TYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_METADATA, _LENGTH_BYTES = "__metadata__", 8
_ALIGNMENT = 64


def is_tensor_file(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(_LENGTH_BYTES + 1)[_LENGTH_BYTES:] == b"{"


def checksum(array: np.ndarray) -> str:
    return xxh3_64_hexdigest(_bytes_of(array))


def write_tensor_file(path: Path, arrays: Mapping[str, Any], values: Any = None) -> None:
    """`values` is anything that JSON can hold."""
    named = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # With the widest types first, every array starts at a multiple of its own width.
    order, end = sorted(named, key=lambda name: -named[name].itemsize), 0
    header: dict[str, Any] = dict.fromkeys(named)
    for name in order:
        array, start, end = named[name], end, end + named[name].nbytes
        header[name] = {"dtype": _TYPE_NAMES[array.dtype], "shape": array.shape, "data_offsets": [start, end]}
    header[_METADATA] = {
        "format_version": str(FORMAT_VERSION),
        "values": json.dumps(values, allow_nan=False),
        "checksums": json.dumps({name: checksum(array) for name, array in named.items()}),
    }
    header[_METADATA]["header_checksum"] = _header_checksum(header)
    text = json.dumps(header).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    with atomic_file(path) as stream:
        stream.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        for name in order:
            stream.write(_bytes_of(named[name]))


class TensorFile(Mapping[str, np.ndarray]):
    """Its arrays are read-only views of the memory-mapped file, so all processes that open it share them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as stream:
                mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            start = _LENGTH_BYTES + int.from_bytes(mapped[:_LENGTH_BYTES], "little")
            header = json.loads(mapped[_LENGTH_BYTES:start])
            version, stored = int(header[_METADATA]["format_version"]), header[_METADATA].pop("header_checksum", "")
        except (ValueError, KeyError, TypeError):
            raise damaged(path, "its header cannot be read") from None
        check_version(path, version)
        if stored != _header_checksum(header):
            raise damaged(path, "its header has the wrong checksum")
        metadata = header.pop(_METADATA)
        if start + max((entry["data_offsets"][1] for entry in header.values()), default=0) != len(mapped):
            raise damaged(path, "it has the wrong length")
        self.plain_values = json.loads(metadata["values"])
        self.checksums: dict[str, str] = json.loads(metadata["checksums"])
        # For reading a small part of a large array: a checksum would read all of it.
        self.unverified = {
            name: np.ndarray(entry["shape"], _TYPES[entry["dtype"]], mapped, start + entry["data_offsets"][0])
            for name, entry in header.items()
        }

    def __getitem__(self, name: str) -> np.ndarray:
        if checksum(array := self.unverified[name]) != self.checksums[name]:
            raise damaged(self.path, f"{name} has the wrong checksum")
        return array

    def __contains__(self, name: object) -> bool:
        return name in self.unverified

    def __iter__(self) -> Iterator[str]:
        return iter(self.unverified)

    def __len__(self) -> int:
        return len(self.unverified)


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.ravel().view(np.uint8).data


def _header_checksum(header: dict[str, Any]) -> str:
    return xxh3_64_hexdigest(json.dumps(header).encode())
