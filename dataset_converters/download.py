"""Gets a publisher's files: once, whole, and resuming where a download broke off."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import requests
import urllib3
from filelock import FileLock
from tqdm import tqdm

from dataset_converters.errors import InputError
from dataset_converters.web import TIMEOUT_SECONDS, Web, cause_of, session

MAX_FILE_BYTES = 50 * 2**30
_FRUITLESS_TRIES = 3


def fetch(
    source: str, base: str, paths: Sequence[str], web: Web, *, then: str = "", md5: Mapping[str, str] | None = None
) -> list[Path]:
    """The local copy of each of `paths` under `base`. A file that is already in its place is not fetched."""
    folder = web.folder / source
    files = {f"{(web.base_url or base).rstrip('/')}/{path}": folder / path.rpartition("/")[2] for path in paths}
    missing = {url: file for url, file in files.items() if not file.is_file()}
    if not missing:
        return list(files.values())
    folder.mkdir(parents=True, exist_ok=True)
    with session() as http:
        try:
            plan = [f"  {url} ({_size(http, url)})" for url in missing]
            print(f"Downloading into {folder}:", *plan, *filter(None, [then]), sep="\n", file=sys.stderr)
            for url, file in missing.items():
                with FileLock(folder / ".lock"):
                    if not file.is_file():
                        _download(http, url, file, (md5 or {}).get(file.name))
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            wanted = "\n".join(f"  {url}" for url, file in missing.items() if not file.is_file())
            raise InputError(
                f"Cannot download {source} ({cause_of(error)}). Try again, name a mirror with --base_url, "
                f"or put these files in {folder}:\n{wanted}"
            ) from None
    return list(files.values())


def _size(http: requests.Session, url: str) -> str:
    with http.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        size = _length(response)
    _check_size(url, size)
    return tqdm.format_sizeof(size, "B") if size else "size unknown"


def _length(response: requests.Response) -> int:
    return response.raw.length_remaining or 0


def _check_size(url: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{url} is over {MAX_FILE_BYTES >> 30} GB. If that is right, download it yourself.")


def _download(http: requests.Session, url: str, file: Path, md5: str | None) -> None:
    part, version = file.with_name(f"{file.name}.part"), file.with_name(f"{file.name}.part.version")
    part.touch()
    furthest, fruitless = part.stat().st_size, 0
    while True:
        try:
            _go_on(http, url, part, version)
            break
        except urllib3.exceptions.HTTPError:
            fruitless = 0 if part.stat().st_size > furthest else fruitless + 1
            furthest = max(furthest, part.stat().st_size)
            if fruitless == _FRUITLESS_TRIES:
                raise
    version.unlink()
    with part.open("rb") as stream:
        wrong = md5 and hashlib.file_digest(stream, "md5").hexdigest() != md5
    if wrong:
        part.unlink()
        raise InputError(f"{url} does not have the publisher's checksum. Try again, or put the file at {file}.")
    part.replace(file)


def _go_on(http: requests.Session, url: str, part: Path, version: Path) -> None:
    """If the file has changed since the part was begun, If-Range makes the server send all of it."""
    done, begun = part.stat().st_size, ""
    with suppress(FileNotFoundError):
        begun = version.read_text()
    headers = {"Range": f"bytes={done}-", "If-Range": begun} if done and begun else {}
    with http.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == 416 and headers:
            version.unlink()
            _go_on(http, url, part, version)
            return
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise InputError(f"{url} gives a web page, not the file. Get it in a browser and put it in {part.parent}.")
        done *= response.status_code == 206
        with (
            part.open("ab" if done else "wb") as stream,
            tqdm(
                desc=part.stem, total=done + _length(response), initial=done, unit="B", unit_scale=True, delay=2
            ) as bar,
        ):
            version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
            while chunk := response.raw.read1(2**20, decode_content=False):
                bar.update(stream.write(chunk))
                _check_size(url, stream.tell())
