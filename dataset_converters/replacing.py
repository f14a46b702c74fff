"""Tells whether a conversion may take the place of a folder."""

import os
from pathlib import Path

from dataset_converters.content_file import CONTENT, content_columns
from dataset_converters.errors import InputError
from dataset_converters.manifest import EVENTS, MANIFEST, read_manifest
from dataset_converters.media import PLURALS
from dataset_converters.tables.columns import PARTS


def check_replaceable(out: Path) -> None:
    """Only an earlier conversion is replaced, and only if nothing was added to it."""
    out = out.resolve()
    if not out.exists():
        return
    if foreign := out if out.is_file() else _first_foreign(out, _written_names(out)):
        raise InputError(f"Writing {out} would delete {foreign}. Choose another --out, or move that away.")


def _written_names(out: Path) -> set[str]:
    """What the conversion in `out` wrote, if there is one."""
    if not (manifest := read_manifest(out)):
        return set()
    names = {MANIFEST, CONTENT, EVENTS, *PLURALS.values(), "vectors"}
    names |= {f"{out.name}.{suffix}" for suffix in ("inter", "item", "user", *(f"{part}.inter" for part in PARTS))}
    names |= {f"vectors/{name}.{suffix}" for name in manifest["vectors"] for suffix in ("npy", "ids.txt")}
    if any((out / name).exists() for name in PLURALS.values()):
        names.update(*(paths.to_pylist() for paths in content_columns(out).media.values()))
    return names


def _first_foreign(out: Path, ours: set[str]) -> Path | None:
    for parent, folders, files in os.walk(out):
        start = "".join(f"{part}/" for part in Path(parent).relative_to(out).parts)
        if name := next((name for name in (*files, *folders) if start + name not in ours), None):
            return Path(parent, name)
    return None
