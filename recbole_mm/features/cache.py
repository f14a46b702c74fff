"""Encoder outputs on disk, keyed by the content that gave them.

Work is saved in small files that are never changed, so a killed run resumes and processes can share the folder.
"""

import hashlib
import json
import secrets
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dataset_converters.files import atomic_file


class Cache:
    def __init__(self, root: Path, settings: Mapping[str, Any]) -> None:
        """`settings` is everything but the content that changes an output."""
        name = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:24]
        self.folder = root / "encoded" / name

    def read(self, wanted: Collection[bytes]) -> dict[bytes, np.ndarray]:
        found: dict[bytes, np.ndarray] = {}
        for path in sorted(self.folder.glob("*.npz")):
            try:
                with path.open("rb") as stream, np.load(stream, allow_pickle=False) as shard:
                    keys = [key.tobytes() for key in shard["keys"]]
                    rows = [row for row, key in enumerate(keys) if key in wanted and key not in found]
                    if rows:
                        found.update(zip((keys[row] for row in rows), _chosen(shard, rows), strict=True))
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                continue  # what a damaged file held is encoded again
        return found

    def write(self, outputs: Mapping[bytes, np.ndarray]) -> None:
        if outputs:
            self.folder.mkdir(parents=True, exist_ok=True)
            keys = np.frombuffer(b"".join(outputs), np.uint8).reshape(len(outputs), -1)
            with atomic_file(self.folder / f"{secrets.token_hex(8)}.npz") as stream:
                np.savez(stream, keys=keys, **_packed(list(outputs.values())))


def _packed(outputs: list[np.ndarray]) -> dict[str, Any]:
    """Outputs of unequal length, such as JPEGs, lie end to end."""
    lengths = list(map(len, outputs))
    if len(set(lengths)) == 1:
        return {"outputs": np.stack(outputs)}
    return {"outputs": np.concatenate(outputs), "starts": np.cumsum([0, *lengths])}


def _chosen(shard: Mapping[str, np.ndarray], rows: list[int]) -> Iterable[np.ndarray]:
    outputs, starts = shard["outputs"], shard.get("starts")
    return outputs[rows] if starts is None else (outputs[starts[row] : starts[row + 1]].copy() for row in rows)
