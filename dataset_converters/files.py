"""Writing so that a kill leaves the old version whole, and reading YAML as plain data."""

import glob
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import platformdirs
import psutil
import yaml

from dataset_converters.errors import InputError, full_disk


def cache_folder(setting: str | None) -> Path:
    chosen = setting or os.environ.get("RECBOLE_MM_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("recbole-mm")


def _hidden_sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}-{secrets.token_hex(4)}.tmp")


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose bytes appear under `path` only once all are written."""
    draft = _hidden_sibling(path)
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except Exception as error:
        if cause := full_disk(error):
            raise OSError(cause.errno, cause.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as stream:
        stream.write(text.encode())


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `path` once it is filled."""
    draft, old = _hidden_sibling(path), _hidden_sibling(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        if path.exists():
            path.rename(old)
        draft.rename(path)
        for sibling in path.parent.glob(f".{glob.escape(path.name)}.*.tmp"):
            maker = re.fullmatch(r"(\d+)-\w{8}\.tmp", sibling.name[len(path.name) + 2 :])
            if sibling == old or (maker and not psutil.pid_exists(int(maker[1]))):  # or what a kill left
                shutil.rmtree(sibling, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


class PlainLoader(yaml.SafeLoader):
    """Safe YAML in which `1e-3` is a number, as it is in RecBole's files."""


PlainLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), PlainLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold lines of the form 'name: value'.")
    return {str(name): value for name, value in (values or {}).items()}


def as_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def write_yaml(path: Path, values: dict[str, Any]) -> None:
    write_text(path, as_yaml(values))
