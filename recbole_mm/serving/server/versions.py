"""Finds the runs that a path stands for, and tells when their files change."""

from pathlib import Path
from typing import NamedTuple

from dataset_converters.errors import InputError
from recbole_mm.runs.folder import RunFolder


class Version(NamedTuple):
    """A run folder as it was at one moment. Two are equal if no file that is served from has changed between them."""

    path: Path  # with links resolved, so that a file which is read later comes from the same run
    finished: float
    files: frozenset[tuple[Path, int, int, int]]

    @classmethod
    def of(cls, path: Path) -> "Version":
        folder = RunFolder(path.resolve())
        files = [file for part in parts_of(folder.path) for file in _served_files(part)]
        states = {file: file.stat() for file in files if file.exists()}
        return cls(
            folder.path,
            folder.result.stat().st_mtime,
            frozenset((file, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for file, state in states.items()),
        )


def parts_of(path: Path) -> list[RunFolder]:
    """The run, and its refit if it has one."""
    return [RunFolder(part) for part in (path, RunFolder(path).refit) if part.is_dir()]


def finished_runs(source: Path) -> list[Path]:
    """The run that `source` is or links to, or else the finished runs in it, newest first."""
    folder = RunFolder(source)
    if folder.result.exists():
        return [source]
    if folder.settings.exists():
        raise InputError(f"{source} is not finished: it has no result.json. Wait for it, or go on with --resume.")
    # Drafts are hidden until they are renamed into place.
    results = [file for file in source.glob(f"*/{folder.result.name}") if not file.parent.name.startswith(".")]
    if not results:
        raise InputError(f"{source} is no run, and holds no finished run. Give the --output_dir of a run.")
    return [file.parent for file in sorted(results, key=lambda file: (file.stat().st_mtime_ns, file), reverse=True)]


def _served_files(folder: RunFolder) -> list[Path]:
    return [folder.result, folder.settings, folder.ids, folder.best, folder.scores, folder.catalogue]
