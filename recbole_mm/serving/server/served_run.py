"""One run, opened and tried out for serving."""

import threading

from recbole_mm.runs import migrations
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.version import damaged
from recbole_mm.serving.recommender import Recommender
from recbole_mm.serving.requests import Request
from recbole_mm.serving.server.search import Search
from recbole_mm.serving.server.versions import Version, parts_of


class ServedRun:
    """It can make its known users' lists at once. `warm_up` does the slow work that other requests need."""

    def __init__(self, version: Version) -> None:
        self.version, self.warmed = version, threading.Event()
        self._array_files = [file for part in parts_of(version.path) for file in (part.scores, part.catalogue)]
        for file in self._array_files:
            if not file.exists():  # a Recommender would load the dataset to make it again
                raise damaged(version.path, f"it has no {file.name}")
        RunFolder(version.path).read_result()  # a half-written one is refused
        self.recommender = recommender = Recommender(version.path)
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
