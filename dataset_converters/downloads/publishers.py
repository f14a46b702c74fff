"""Gets a publisher's files into the cache, each once."""

import hashlib
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

import requests
import urllib3
from filelock import FileLock
from tqdm import tqdm

from dataset_converters.downloads import transfer
from dataset_converters.downloads.web import Web, cause_of, session
from dataset_converters.errors import InputError


def fetch(
    source: str,
    base: str,
    paths: Sequence[str],
    web: Web,
    *,
    published: Collection[str] = (),
    then: str = "",
    md5: Mapping[str, str] | None = None,
) -> list[Path]:
    """The local copy of each of `paths` under `base`. A file that is already in its place is not fetched.

    `published` are all the paths that the publisher has for this data, whether they are wanted now or not.
    """
    folder, names, checksums = web.folder / source, _cache_names({*paths, *published}), md5 or {}
    files = {f"{(web.base_url or base).rstrip('/')}/{path}": folder / names[path] for path in paths}
    missing = {url: file for url, file in files.items() if not file.is_file()}
    for file in files.values():
        if file.is_file() and not _matches(file, checksums.get(file.name)):
            raise InputError(
                f"{file} does not have the publisher's checksum. Delete it to download it again, or, "
                "if it was edited on purpose, give its path to `recbole-mm convert`."
            )
    if not missing:
        return list(files.values())
    for file in missing.values():
        file.parent.mkdir(parents=True, exist_ok=True)
    with session() as http:
        try:
            plan = [f"  {url} ({_size(http, url)})" for url in missing]
            print(f"Downloading into {folder}:", *plan, *filter(None, [then]), sep="\n", file=sys.stderr)
            for url, file in missing.items():
                with FileLock(folder / ".lock"):
                    if not file.is_file():
                        _download(http, url, file, checksums.get(file.name))
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            wanted = "\n".join(
                f"  {url}" + (f" as {file.relative_to(folder)}" if file.parent != folder else "")
                for url, file in missing.items()
                if not file.is_file()
            )
            raise InputError(
                f"Cannot download {source} ({cause_of(error)}). Try again, name a mirror with --base_url, "
                f"or put these files in {folder}:\n{wanted}"
            ) from None
    return list(files.values())


def _cache_names(paths: Collection[str]) -> dict[str, str]:
    """A file keeps its base name. Files that share one keep their whole paths, and the base name stands for none."""
    names = {path: PurePosixPath(path).name for path in paths}
    counts = Counter(names.values())
    return {path: name if counts[name] == 1 else path for path, name in names.items()}


def _size(http: requests.Session, url: str) -> str:
    size = transfer.stated_size(http, url)
    return tqdm.format_sizeof(size, "B") if size else "size unknown"


def _download(http: requests.Session, url: str, file: Path, md5: str | None) -> None:
    part = transfer.receive(http, url, file)
    if not _matches(part, md5):
        part.unlink()
        raise InputError(
            f"{url} does not have the publisher's checksum. Try again, or put the publisher's file at {file}. "
            "To use an edited copy, give its path to `recbole-mm convert`."
        )
    part.replace(file)


def _matches(file: Path, md5: str | None) -> bool:
    with file.open("rb") as stream:
        return not md5 or hashlib.file_digest(stream, "md5").hexdigest() == md5
