"""One command at a time writes to a folder, and it replaces only the files that it wrote itself."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from dataset_converters.errors import InputError
from dataset_converters.files import write_text

LOCK, RECORD = ".recbole-mm.lock", ".recbole-mm.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock if the process is killed. Folders made for it go again if they stay empty."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another command is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows keeps an open file, and removes it on release
            (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


class OwnedFiles:
    """Files that a command writes again each time that it runs. One that somebody edited is theirs from then on."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        """Refuses at once if one of `names` could not be written, so that no work is done in vain."""
        self.folder, record = folder, folder / RECORD
        try:
            self._digests: dict[str, list[str]] = json.loads(record.read_bytes()) if record.exists() else {}
        except ValueError:
            raise InputError(f"{record} is damaged. Delete it, and move away the files that it lists.") from None
        for name in names:
            self._present_digest(name)

    def write(self, name: str, text: str) -> None:
        # Both versions are recorded first, so that a kill leaves one that is known.
        self._digests[name] = [*self._present_digest(name), _digest(text.encode())]
        write_text(self.folder / RECORD, json.dumps(self._digests))
        write_text(self.folder / name, text)

    def _present_digest(self, name: str) -> list[str]:
        path = self.folder / name
        if not path.exists():
            return []
        digest = _digest(path.read_bytes())
        if digest not in self._digests.get(name, ()):
            raise InputError(
                f"{path} would be overwritten, and it is not as this command wrote it. "
                "Move it away, or choose another --output_dir."
            )
        return [digest]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
