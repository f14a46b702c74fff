"""One run, opened and tried out for serving."""

import threading
from pathlib import Path

from dataset_converters.files import read_yaml
from recbole_mm.runs import migrations
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.version import damaged
from recbole_mm.serving.recommender import Recommender
from recbole_mm.serving.requests import Request
from recbole_mm.serving.server.search import Search
from recbole_mm.serving.server.versions import Version, parts_of


class ServedRun:
    """It can make its known users' lists at once. `warm_up` does the slow work that other requests need."""

    def __init__(self, version: Version, model: str | None = None) -> None:
        self.version, self.warmed = version, threading.Event()
        self._array_files = _array_files(version.path)
        self.recommender = recommender = Recommender(version.path, model=model)
        self.model, self.dataset = recommender.run.settings["model"], recommender.run.settings["dataset"]
        if recommender.seen.shape != (len(recommender.user_ids) + 1, len(recommender.item_ids) + 1):
            raise damaged(version.path, "its ids and its scores are of different runs")
        if not recommender.answer([Request(user=recommender.user_ids[-1], include_seen=True)])[0].items:
            raise damaged(version.path, "its trial list is empty")
        recommender.card(recommender.item_ids[-1])  # maps the catalogue, which then outlives a deleted folder
        self.search = Search(recommender)

    def warm_up(self) -> None:
        """Verify every array, and do all lazy work. A sequence model imports torch for its first history."""
        try:
            for file in self._array_files:
                for _ in migrations.read_arrays(file).values():  # reading an array verifies it
                    pass
            self.recommender.prepare()
            self.recommender.answer([Request(history=tuple(self.recommender.item_ids[:2]))])
        finally:
            self.warmed.set()

    def warm(self) -> Recommender:
        """The recommender, once `warm_up` has ended."""
        self.warmed.wait()
        return self.recommender


def _array_files(path: Path) -> list[Path]:
    """A half-copied run is refused here. A Recommender would make its scores anew, or go without its refit."""
    folder, parts = RunFolder.existing(path), parts_of(path)
    held_out = not folder.read_json(folder.result).get("on_all_data")
    if held_out and read_yaml(folder.settings).get("refit") and len(parts) == 1:
        raise damaged(path, "it has no refit folder")
    files = [file for part in parts for file in (part.scores, part.catalogue)]
    if missing := [file for file in files if not file.exists()]:
        raise damaged(path, f"it has no {missing[0].relative_to(path)}")
    return files
