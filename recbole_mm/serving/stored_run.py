"""A run folder, opened for reading. torch and RecBole are imported only where the weights themselves are needed."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dataset_converters.errors import InputError
from dataset_converters.files import read_yaml
from recbole_mm.blocks import backend
from recbole_mm.blocks.events import UserEvents
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.registry import class_name, is_outside
from recbole_mm.runs import migrations
from recbole_mm.runs.arrays import group, unpack_bytes, unpack_sparse
from recbole_mm.runs.field_index import FieldArrays, unpack_fields
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.scorers import LATEST, not_of_this_run, unpack_scorer

if TYPE_CHECKING:
    from torch import Tensor

    from recbole_mm.models.trained import Trained


class Card(NamedTuple):
    """What a page shows of an item.

    Attributes:
        item_id: The item's id.
        title: The start of its text, or an empty string.
        photo: A JPEG thumbnail, or no bytes.
    """

    item_id: str
    title: str
    photo: bytes


class StoredRun:
    """Matrices and vectors are in RecBole's numbers: entry n of `user_ids` is row n + 1."""

    def __init__(
        self,
        path: Path | str,
        data_path: Path | str | None = None,
        *,
        refitted: bool = False,
        model: str | type | None = None,
    ) -> None:
        self.folder = RunFolder.existing(path).served() if refitted else RunFolder.existing(path)
        self.name = Path(path).expanduser().resolve().name
        self.moved = {"data_path": str(data_path)} if data_path else {}
        self.settings, self._model = read_yaml(self.folder.settings), model
        self.settings["model"] = class_name(str(self.settings["model"]))
        if model:
            _ = self.config  # a wrong model is refused now, and not by the first request that needs it
        self.snapshot = self._snapshot()
        self.user_ids, self.item_ids = self.folder.read_ids()
        self._scores = migrations.read_arrays(self.snapshot.scores)
        self.train, self.valid, self.test, self.negative = (
            unpack_sparse(self._scores, part) for part in ("train", "valid", "test", "negative")
        )
        self.unlisted = self._scores["unlisted"]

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
        """With NumPy arrays."""
        if "users" in self._scores:
            return unpack_scorer(self._scores, self.train, self.folder)
        if "in_checkpoint" not in self._scores:
            raise InputError(
                f"{self.settings['model']}'s scores are no product of stored vectors, so its runs cannot recommend or "
                "be exported. Train one of `recbole-mm models`, or BPR or LightGCN."
            )
        # Format 1 kept the vectors of RecBole's own models in the weights alone, which only torch can read.
        from recbole_mm.training.stock import stock_scorer

        scorer = stock_scorer(self._checkpoint, self.train)
        if scorer is None:
            raise not_of_this_run(self.folder)
        return scorer.converted(backend.to_numpy)

    @cached_property
    def latest_scorer(self) -> Scorer:
        """`scorer` is the one that was tested. This one also knows the test's events, if the model reads histories."""
        arrays = group(self._scores, LATEST)
        return unpack_scorer(arrays, self.train, self.folder) if arrays else self.scorer

    def served(self, name: str, *, as_tested: bool) -> np.ndarray | None:
        """An array that was stored beside one of the two scorers, to save work. Earlier releases stored none."""
        latest = not as_tested and f"{LATEST}/users" in self._scores
        return self._scores.get(f"{LATEST}/{name}" if latest else name)

    def events(self, *, as_tested: bool) -> UserEvents | None:
        """The users' events, as far back as the model reads them."""
        parts: list[Any] = [self.served(f"events/{part}", as_tested=as_tested) for part in UserEvents._fields]
        return None if parts[0] is None else UserEvents(*parts)

    @cached_property
    def encodes_histories(self) -> bool:
        return bool(self._scores.get("encodes_histories"))

    @property
    def has_history_encoder(self) -> bool:
        """Whether the model has a network to run over new events. To find out may import torch."""
        return self.encodes_histories and self._history_encoder is not None

    def history_vectors(self, users: np.ndarray, events: UserEvents, items: np.ndarray) -> np.ndarray:
        """What the model's own network makes of each user's events."""
        import torch

        from recbole_mm.blocks.histories import Histories

        # Only the events' own rows are copied out of the mapped table.
        length = min(self.config["history_length"], int(np.diff(events.starts).max()))
        starts, event_items, times = events.latest(length)
        numbers = torch.arange(1, len(event_items) + 1)
        query = Histories(torch.tensor(starts), numbers, torch.tensor(times)).query(torch.arange(len(users)), length)
        with torch.no_grad():
            rows = torch.tensor(items[np.append(0, event_items)])
            return self._history_encoder(query._replace(users=torch.tensor(users)), rows).numpy()

    @cached_property
    def _history_encoder(self) -> Any:
        return self.config.model_class.stored_encoder(self._stored_model)

    def card(self, number: int) -> Card:
        title, photo = (unpack_bytes(self._catalogue, name, number) for name in ("titles", "photos"))
        return Card(self.item_ids[number - 1], title.decode(errors="replace"), photo)

    def fields(self) -> dict[str, FieldArrays] | None:
        """The item fields to filter on, or None if the run's release did not store them."""
        return unpack_fields(self._catalogue)

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """By modality: `features`, `modalities`, or `kinds`, the width of ready-made vectors and 0 for raw content."""
        return group(self._catalogue, name)

    @cached_property
    def _catalogue(self) -> Mapping[str, np.ndarray]:
        return migrations.read_arrays(self.snapshot.catalogue)

    @cached_property
    def _checkpoint(self) -> dict[str, Any]:
        from recbole_mm.training import checkpoint

        return checkpoint.load(self.folder.best)

    @cached_property
    def config(self) -> Any:
        from recbole_mm.training.identity import Identity
        from recbole_mm.training.reopening import stored_settings

        config = stored_settings(self.folder, {"model": self._model, "use_gpu": False, "log_wandb": False} | self.moved)
        if is_outside(config.model_class) and (identity := Identity.read(self.folder)):
            replace(identity, encoders={}).check(self.folder.path, config)
        return config

    @cached_property
    def trained(self) -> "Trained":
        """For new items, whose content must go through the encoders of training."""
        from recbole_mm.training.identity import Identity

        if identity := Identity.read(self.folder):
            identity.check(self.folder.path, self.config)
        return self._stored_model

    @cached_property
    def _stored_model(self) -> "Trained":
        import torch

        from recbole_mm.models.trained import Trained

        scorer = self.scorer.converted(torch.tensor)  # copies, as torch has no read-only tensors
        return Trained(self.config, self._checkpoint["state_dict"], scorer, self.train, lambda: self._features)

    @cached_property
    def _features(self) -> dict[str, "Tensor"]:
        import torch

        if stored := self.arrays("features"):
            return {name: torch.tensor(rows, dtype=torch.float32) for name, rows in stored.items()}
        from recbole_mm.data.sources import gather_content
        from recbole_mm.features import frozen

        if not Path(self.config["data_path"]).is_dir():
            raise InputError(
                f"{self.settings['model']} read no item content, so new items need its dataset, which is not at "
                f"{self.config['data_path']}. Give --data_path."
            )
        return frozen.all_features(gather_content(self.config, self.item_ids), self.config)
