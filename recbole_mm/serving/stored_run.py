"""A run folder, opened for reading. RecBole is imported only where the weights themselves are needed."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dataset_converters.errors import InputError
from dataset_converters.files import read_yaml
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.runs.arrays import group, open_arrays, unpack_bytes, unpack_sparse
from recbole_mm.runs.folder import RunFolder

if TYPE_CHECKING:
    from recbole_mm.models.trained import Trained


class Card(NamedTuple):
    """What a page shows of an item."""

    item_id: str
    title: str
    photo: bytes


class StoredRun:
    """Matrices and vectors are in RecBole's numbers: entry n of `user_ids` is row n + 1."""

    def __init__(self, path: Path | str, data_path: Path | str | None = None) -> None:
        self.folder = RunFolder.existing(path)
        self.moved = {"data_path": str(data_path)} if data_path else {}
        self.settings = read_yaml(self.folder.settings)
        self.snapshot = self._snapshot()
        self.user_ids, self.item_ids = self.folder.read_ids()
        with open_arrays(self.snapshot.scores) as arrays:
            self.train, self.valid, self.test = (unpack_sparse(arrays, part) for part in ("train", "valid", "test"))
            self.has_scorer = "users" in arrays or "in_checkpoint" in arrays
            # Runs of release 0.3 have neither of these.
            self.negative = unpack_sparse(arrays, "negative") if "negative/data" in arrays else self.train * 0
            self.unlisted = arrays.get("unlisted", np.zeros(0, np.int64))

    def _snapshot(self) -> RunFolder:
        """Where the vectors of the best weights are. An unfinished run's are made now, outside its folder."""
        folder = self.folder
        if folder.scores.exists() and (
            folder.result.exists() or folder.scores.stat().st_mtime_ns >= folder.best.stat().st_mtime_ns
        ):
            return folder
        from recbole_mm.training.reopening import snapshot_into

        self._scratch = tempfile.TemporaryDirectory(prefix="recbole-mm-")
        scratch = RunFolder(Path(self._scratch.name))
        snapshot_into(scratch, folder, self.config)
        return scratch

    @cached_property
    def scorer(self) -> Scorer:
        if not self.has_scorer:
            raise InputError(
                f"{self.settings['model']}'s scores are no product of stored vectors, so its runs cannot recommend or "
                "be exported. Train one of `recbole-mm models`, or BPR or LightGCN."
            )
        with open_arrays(self.snapshot.scores) as arrays:
            if "users" in arrays:
                similarities = unpack_sparse(arrays, "votes") if "votes/data" in arrays else None
                users, items = (torch.from_numpy(arrays[name]) for name in ("users", "items"))
                return Scorer(users, items, self.train, similarities, bool(arrays.get("stock")), arrays.get("profiled"))
        from recbole_mm.training.stock import stock_scorer

        scorer = stock_scorer(self._checkpoint, self.train)
        if scorer is None:
            raise InputError(f"{self.folder.best} is not of this run. Put the right file back, or train again.")
        return scorer

    @cached_property
    def cards(self) -> list[Card]:
        with open_arrays(self.snapshot.catalogue) as arrays:
            titles, photos = (unpack_bytes(arrays, name)[1:] for name in ("titles", "photos"))
        return list(map(Card, self.item_ids, (title.decode(errors="replace") for title in titles), photos))

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """By modality: `features`, `modalities`, or `kinds`, the width of ready-made vectors and 0 for raw content."""
        with open_arrays(self.snapshot.catalogue) as arrays:
            return group(arrays, name)

    @cached_property
    def _checkpoint(self) -> dict[str, Any]:
        from recbole_mm.training import checkpoint

        return checkpoint.load(self.folder.best)

    @cached_property
    def config(self) -> Any:
        from recbole_mm.training.reopening import stored_settings

        return stored_settings(self.folder, {"use_gpu": False, "log_wandb": False} | self.moved)

    @cached_property
    def trained(self) -> "Trained":
        from recbole_mm.models.trained import Trained
        from recbole_mm.training.identity import Identity

        if identity := Identity.read(self.folder):
            identity.check(self.folder.path, self.config)
        return Trained(self.config, self._checkpoint["state_dict"], self.scorer, self.train, lambda: self._features)

    @cached_property
    def _features(self) -> dict[str, Tensor]:
        if stored := self.arrays("features"):
            return {name: torch.from_numpy(rows).float() for name, rows in stored.items()}
        from recbole_mm.data.sources import gather_content
        from recbole_mm.features import frozen

        if not Path(self.config["data_path"]).is_dir():
            raise InputError(
                f"{self.settings['model']} read no item content, so new items need its dataset, which is not at "
                f"{self.config['data_path']}. Give --data_path."
            )
        return frozen.all_features(gather_content(self.config, self.item_ids), self.config)
