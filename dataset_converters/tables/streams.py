"""Reads plain and compressed files as lines or blocks of lines, within limits."""

import bz2
import gzip
import io
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import pyarrow as pa

from dataset_converters.errors import InputError, first_line
from dataset_converters.tables import arrays
from dataset_converters.tables.threads import prefetched

BLOCK_CHARACTERS = 2**21
MAX_LINE_CHARACTERS = 20_000_000
MAX_UNPACKED_BYTES = 100 * 2**30
# Real tables shrink some ten times; a file made to exhaust memory, a thousand times and more.
MAX_PACKING_RATIO = 300
_ANY_RATIO_BYTES = 16 * 2**20
_MEND_ENCODING = "Save it as UTF-8 text; `convert table` and `train` also take --encoding."
_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def inner_suffix(path: Path) -> str:
    """`.csv` for `a.csv`, `a.CSV.gz` and a zip file that holds `a.csv`."""
    if path.suffix.lower() == ".zip":
        with open_zip(path) as archive:
            return PurePosixPath(_only_member(archive, path).filename).suffix.lower()
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def check_unpacked(path: Path, unpacked: int, packed: int) -> None:
    if unpacked > min(_ANY_RATIO_BYTES + MAX_PACKING_RATIO * packed, MAX_UNPACKED_BYTES):
        raise InputError(
            f"{path} unpacks to over {MAX_PACKING_RATIO} times its size, or over {MAX_UNPACKED_BYTES >> 30} GB. "
            "If you trust it, unpack it yourself."
        )


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"{path} is damaged or cut short ({first_line(error)}). Get it again.") from None


@contextmanager
def open_zip(path: Path, stream: IO[bytes] | None = None) -> Iterator[zipfile.ZipFile]:
    with _damage_named(path), zipfile.ZipFile(stream or path) as archive:
        # zipfile never gives more of a member than it declares.
        check_unpacked(path, sum(member.file_size for member in archive.infolist()), path.stat().st_size)
        if any(member.flag_bits & 1 for member in archive.infolist()):
            raise InputError(f"{path} needs a password. Unpack it yourself.")
        yield archive


def _files(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By bare name, so that none can lead out of a folder. Hidden files are an operating system's own."""
    named = {member.filename.replace("\\", "/").rpartition("/")[2]: member for member in archive.infolist()}
    return {name: member for name, member in named.items() if name and name[0] != "." and ":" not in name}


def _only_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    members = _files(archive)
    if len(members) != 1:
        raise InputError(f"{path} holds {len(members)} files. Unpack it, and name the table.")
    return next(iter(members.values()))


def unpack(path: Path, folder: Path) -> Path:
    """Put all files of a zip archive side by side in `folder`."""
    with open_zip(path) as archive:
        for name, member in _files(archive).items():
            with archive.open(member) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
    return folder


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path, packed: IO[bytes], stream: Any) -> None:
        self.path, self.packed, self.stream = path, packed, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        check_unpacked(self.path, self.stream.tell(), self.packed.tell())
        return self.stream.readinto(buffer)


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    with _damage_named(path), ExitStack() as stack:
        file, suffix = stack.enter_context(path.open("rb")), path.suffix.lower()
        if suffix == ".zip":
            archive = stack.enter_context(open_zip(path, file))
            yield stack.enter_context(archive.open(_only_member(archive, path)))
        elif suffix in _OPENERS:
            yield io.BufferedReader(_Unpacked(path, file, stack.enter_context(_OPENERS[suffix](file))), 2**20)
        else:
            yield file


def seekable(stream: IO[bytes]) -> IO[bytes]:
    return stream if stream.seekable() else io.BytesIO(stream.read())


def _texts(path: Path, encoding: str, size: int) -> Iterator[tuple[int, str]]:
    """Whole lines of some `size` characters together, with the number of the first. Each ends in `\\n`."""
    number = 1
    try:
        with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding) as file:
            while text := file.read(size) + file.readline(MAX_LINE_CHARACTERS + 1):
                if "\0" in text:
                    raise InputError(f"{path} is not text in {encoding}. {_MEND_ENCODING}")
                if len(text) - text.rfind("\n", 0, -1) - 1 > MAX_LINE_CHARACTERS:
                    number += text.count("\n", 0, -1)
                    raise InputError(f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters. Shorten it.")
                # Files that were joined end to end each bring a byte order mark.
                text = text.lstrip("\ufeff").replace("\n\ufeff", "\n")
                yield number, text if text.endswith("\n") else text + "\n"
                number += text.count("\n")
    except UnicodeError as error:
        raise InputError(f"{path} is not in {encoding} ({error}). {_MEND_ENCODING}") from None
    except LookupError:
        raise unknown_encoding(encoding) from None


def lines(path: Path, encoding: str = "utf-8-sig") -> Iterator[str]:
    """Each line with its line break."""
    return (text for _, text in _texts(path, encoding, 0))


def blocks(path: Path, encoding: str = "utf-8-sig", first_line: int = 1) -> Iterator[tuple[int, bytes]]:
    """Many whole lines at a time, from `first_line` on, in UTF-8 and with the number of the first."""
    for number, text in prefetched(_texts(path, encoding, BLOCK_CHARACTERS)):
        skipped = max(first_line - number, 0)
        if text := text.split("\n", skipped)[-1]:
            yield number + skipped, text.encode()


def lines_of(block: bytes) -> pa.Array:
    """Each line of a block, with its line break."""
    return arrays.sliced(block, np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1))


def unknown_encoding(encoding: str) -> InputError:
    return InputError(f"There is no encoding '{encoding}'. Try utf-8, utf-16 or cp1252.")
