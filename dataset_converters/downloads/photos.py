"""Fetches item photos from untrusted addresses into the cache."""

import hashlib
import io
import re
import sys
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import requests
import urllib3
from PIL import Image
from tqdm import tqdm

from dataset_converters.downloads.web import TIMEOUT_SECONDS, Web, cause_of, is_delimited, session
from dataset_converters.errors import InputError
from dataset_converters.files import atomic_file
from dataset_converters.media import IMAGE_FORMATS, MIN_SIDE

WORKERS = 16
MAX_PHOTO_BYTES = 50 * 2**20
MAX_PHOTO_SECONDS = 120
AMAZON_PHOTOS = "https://m.media-amazon.com"
_OLD_AMAZON_HOST = re.compile(r"^https?://(g-)?ecx\.images-amazon\.com(?=/)")
_PLACEHOLDER = re.compile(r"/(no-img|update-page)[^/]*$")
_TRIAL = 200  # if nine in ten of a spread sample fail, the rest are not waited for
_ROUND = 2000


def is_address(cell: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.-]+://", cell))


def fetch_photos(addresses: Mapping[str, str], web: Web) -> dict[str, Path]:
    """The photo of each item whose address gives one."""
    if not web.download_photos:
        return {}
    folder = web.folder / "photos"
    names = {url: hashlib.sha256(url.encode(errors="replace")).hexdigest() for url in addresses.values()}
    names = {url: name for url, name in names.items() if url and not _PLACEHOLDER.search(url)}
    folder.mkdir(parents=True, exist_ok=True)
    held = {file.stem: file for file in folder.iterdir()}
    found = {url: held[name] for url, name in names.items() if name in held}
    todo = sorted(names.keys() - found.keys(), key=names.__getitem__)
    failures: dict[str, str] = {}
    if todo:
        print(f"Fetching {len(todo):,} photos into {folder}; {len(found):,} are there already.", file=sys.stderr)
    with (
        session(public_only=not web.allow_private_addresses, connections=WORKERS) as http,
        ThreadPoolExecutor(WORKERS) as pool,
        tqdm(total=len(todo), unit=" photos", delay=2, mininterval=1) as bar,
    ):
        for urls in (todo[:_TRIAL], *(todo[start : start + _ROUND] for start in range(_TRIAL, len(todo), _ROUND))):
            outcomes = pool.map(partial(_fetch, http, web), urls, (folder / names[url] for url in urls))
            for url, outcome in zip(urls, outcomes, strict=True):
                if isinstance(outcome, Path):
                    found[url] = outcome
                else:
                    failures[url] = outcome
                bar.update()
            if len(failures) > 9 * len(found):
                break
    if failures:
        _report(failures, len(found))
    return {item: found[url] for item, url in addresses.items() if url in found}


def _report(failures: dict[str, str], n_found: int) -> None:
    causes = Counter(failures.values())
    listed = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common(4))
    example = next(iter(failures))[:200]
    summary = f"{len(failures):,} of {len(failures) + n_found:,} photos failed ({listed}), such as {example!r}."
    if len(failures) > n_found:
        mend = "--allow_private_addresses if you trust them, or " if "private address" in causes else ""
        raise InputError(f"{summary}\nTry again, or give {mend}--download_photos=false to go on without photos.")
    print(f"{summary} Their items have no image; converting again tries them anew.", file=sys.stderr)


def _fetch(http: requests.Session, web: Web, url: str, file: Path) -> Path | str:
    """The file, or the cause of failure. Amazon's present host is tried before its old one."""
    host = (web.photo_base_url or AMAZON_PHOTOS).rstrip("/")
    for candidate in dict.fromkeys([_OLD_AMAZON_HOST.sub(lambda _: host, url), url]):
        try:
            outcome = _save(http, candidate, file)
        except InputError:
            raise
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            outcome = cause_of(error)
        if isinstance(outcome, Path):
            break
    return outcome


def _save(http: requests.Session, url: str, file: Path) -> Path | str:
    deadline, body = time.monotonic() + MAX_PHOTO_SECONDS, io.BytesIO()
    with http.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        delimited = is_delimited(response)
        while chunk := response.raw.read1(2**16, decode_content=True):
            body.write(chunk)
            if body.tell() + (response.raw.length_remaining or 0) > MAX_PHOTO_BYTES or time.monotonic() > deadline:
                return "too large or too slow"
    try:
        image = Image.open(body, formats=IMAGE_FORMATS)
    except Exception:  # damaged files fail in each decoder's own way
        return "not an image"
    if min(image.size) < MIN_SIDE or _PLACEHOLDER.search(response.url):
        return "placeholder"
    if not delimited:
        try:
            image.load()  # only the pixels can tell whether such a reply was whole
        except Exception:
            return "cut short"
    file = file.with_suffix(f".{image.format}".lower())
    with atomic_file(file) as stream:
        stream.write(body.getbuffer())
    return file
