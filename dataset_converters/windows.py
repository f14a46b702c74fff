"""The earlier windows of a dataset that was converted with `--holdout`, as dataset folders of their own."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from dataset_converters.errors import InputError, first_line
from dataset_converters.files import atomic_folder, write_yaml
from dataset_converters.folder import UNLISTED, distinct_pairs, log_counts, write_log
from dataset_converters.manifest import EVENTS, MANIFEST, read_manifest
from dataset_converters.tables.splits import by_holdout


def earlier_windows(source: Path, count: int, parent: Path) -> list[Path]:
    """The folders of windows 1 to `count`, below `parent`. They are named like `source`, and so get its settings."""
    manifest = read_manifest(source) or {}
    if "holdout" not in manifest:
        raise InputError(
            f"Windows need a dataset that records its span, and {source} does not. "
            "Convert its log with `recbole-mm convert table --holdout 7d`, or another span."
        )
    # A new conversion gets new folders, so nothing is ever replaced.
    stamps = [(str(path), path.stat().st_mtime_ns) for path in sorted(source.iterdir()) if path.is_file()]
    version = hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]
    folders = {window: parent / f"{window}-{version}" / source.name for window in range(1, count + 1)}
    for window, folder in reversed(folders.items()):  # the earliest is the likeliest to be refused
        if not folder.exists():
            _write_window(source, manifest, window, folder)
    return list(folders.values())


def _write_window(source: Path, manifest: dict[str, Any], window: int, out: Path) -> None:
    try:
        log = pd.read_parquet(source / EVENTS)
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot read {source / EVENTS} ({first_line(error)}). Convert the data again.") from None
    try:
        events, split = by_holdout(log, manifest["holdout"], window)
        interactions = distinct_pairs(events)
    except InputError:
        raise InputError(
            f"Window {window} of {source.name} would have no new pair to train, validate or test on. "
            f"Ask for fewer windows, or convert the log with a shorter span than {manifest['holdout']}."
        ) from None
    listed = manifest["listed_items"]
    with atomic_folder(out) as draft:
        write_log(events, interactions, draft, source.name, keep_events=True)
        items = _copy_rows(source / f"{source.name}.item", draft, events["item_id"], always=listed)
        if (users := source / f"{source.name}.user").exists():
            _copy_rows(users, draft, events["user_id"])
        counts = log_counts(events, interactions, items) | {UNLISTED: items - listed if listed else 0}
        write_yaml(draft / MANIFEST, manifest | {"counts": counts, "split": split})
        # Content is found by item id, so that of the dropped items is never read.
        for path in source.iterdir():
            if not (draft / path.name).exists():
                _link(path, draft / path.name)


def _copy_rows(path: Path, folder: Path, ids: pd.Series, always: int = 0) -> int:
    """Keeps an atomic file's first `always` rows and those of `ids`, and counts them."""
    rows = pd.read_csv(path, sep="\t", dtype=str, na_filter=False)
    rows = rows[rows.iloc[:, 0].isin(ids.unique()) | (rows.index < always)]
    rows.to_csv(folder / path.name, sep="\t", index=False, lineterminator="\n")
    return len(rows)


def _link(path: Path, link: Path) -> None:
    try:
        link.symlink_to(path.absolute(), path.is_dir())
    except OSError:  # Windows lets few users make links
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, link)
