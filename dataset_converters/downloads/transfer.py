"""Receives one file over HTTP: whole, without its content encoding, and resuming where the reply broke off."""

import gzip
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import requests
import urllib3
from tqdm import tqdm

from dataset_converters.downloads.web import TIMEOUT_SECONDS, CutShort, is_delimited
from dataset_converters.errors import InputError
from dataset_converters.files import atomic_file

MAX_FILE_BYTES = 50 * 2**30
_FRUITLESS_TRIES = 3
_BLOCK_BYTES = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)


def stated_size(http: requests.Session, url: str) -> int:
    """In bytes, or 0 if the server does not say."""
    with http.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        size = response.raw.length_remaining or 0
    _check_size(url, size)
    return size


def receive(http: requests.Session, url: str, file: Path) -> Path:
    """A file beside `file` that holds all of `url`."""
    transfer = _Transfer(http, url, file)
    furthest, fruitless = transfer.size, 0
    while True:
        try:
            return transfer.complete()
        except (urllib3.exceptions.HTTPError, CutShort):
            fruitless = 0 if transfer.size > furthest else fruitless + 1
            furthest = max(furthest, transfer.size)
            if fruitless == _FRUITLESS_TRIES:
                raise


class _Transfer:
    """The part holds the bytes as they were sent, since ranges count those."""

    def __init__(self, http: requests.Session, url: str, file: Path) -> None:
        self.http, self.url, self.suffix = http, url, file.suffix
        self.part, self.record = file.with_name(f"{file.name}.part"), file.with_name(f"{file.name}.part.version")
        self.version = self.encoding = ""
        with suppress(FileNotFoundError):
            self.version, _, self.encoding = self.record.read_text(encoding="utf-8").partition("\n")
        self.last_end: int | None = None  # of the last reply that had no length
        self.part.touch()

    @property
    def size(self) -> int:
        return self.part.stat().st_size

    def complete(self) -> Path:
        self._request_rest()
        self.record.unlink()
        if self.encoding:
            self._decode()
        return self.part

    def _request_rest(self) -> None:
        """If the file has changed since the part was begun, If-Range makes the server send all of it."""
        headers = {"Range": f"bytes={self.size}-", "If-Range": self.version} if self.size and self.version else {}
        with self.http.get(self.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status_code == 416 and total == str(self.size):
                return
            resumed = response.status_code == 206
            if headers and (response.status_code == 416 or (resumed and _encoding(response) != self.encoding)):
                self.version = ""
                self._request_rest()
                return
            response.raise_for_status()
            if response.headers.get("Content-Type", "").startswith("text/html"):
                raise InputError(
                    f"{self.url} gives a web page, not the file. Get it in a browser and put it in {self.part.parent}."
                )
            delimited = is_delimited(response)
            self._store(response, self.size if resumed else 0)
        if not (self.size == int(total) if total.isdecimal() else delimited or self._looks_whole()):
            raise CutShort(self.url)

    def _store(self, response: requests.Response, start: int) -> None:
        self.version = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
        self.encoding = _encoding(response)
        total = start + (response.raw.length_remaining or 0)
        with (
            self.part.open("ab" if start else "wb") as stream,
            tqdm(desc=self.part.stem, total=total, initial=start, unit="B", unit_scale=True, delay=2) as bar,
        ):
            self.record.write_text(f"{self.version}\n{self.encoding}", encoding="utf-8")
            while chunk := response.raw.read1(_BLOCK_BYTES, decode_content=False):
                bar.update(stream.write(chunk))
                _check_size(self.url, stream.tell())

    def _looks_whole(self) -> bool:
        """A reply with no length ends in the same way whether it is whole or cut, so its content must tell."""
        if not self.size:
            return False
        if self.encoding or self.suffix == ".gz":
            with suppress(*_GZIP_ERRORS), gzip.open(self.part) as packed:
                while packed.read(_BLOCK_BYTES):
                    _check_size(self.url, packed.tell())
                return True
            return False
        if self.suffix == ".zip":
            return zipfile.is_zipfile(self.part)
        # Other files have no mark at their end, but two connections seldom break at the same byte.
        repeated, self.last_end = self.last_end == self.size, self.size
        with self.part.open("rb") as stream:
            stream.seek(self.size - 1)
            return repeated and (self.suffix != ".csv" or stream.read() == b"\n")

    def _decode(self) -> None:
        try:
            with gzip.open(self.part) as packed:
                # Some servers label a .gz file itself as gzip-encoded.
                if self.suffix == ".gz" and packed.read(2) != _GZIP_MAGIC:
                    return
            with atomic_file(self.part) as stream, gzip.open(self.part) as packed:
                while block := packed.read(_BLOCK_BYTES):
                    stream.write(block)
                    _check_size(self.url, stream.tell())
        except _GZIP_ERRORS:
            self.part.write_bytes(b"")
            raise requests.exceptions.ContentDecodingError(self.url) from None


def _encoding(response: requests.Response) -> str:
    """`gzip` or nothing. We ask for none, but some servers and proxies compress all the same."""
    name = response.headers.get("Content-Encoding", "").lower().removeprefix("x-")
    if name in ("br", "compress", "deflate", "zstd"):
        raise requests.exceptions.ContentDecodingError(response.url)
    return name if name == "gzip" else ""


def _check_size(url: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{url} is over {MAX_FILE_BYTES >> 30} GB. If that is right, download it yourself.")
