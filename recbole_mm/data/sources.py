"""Finds each item's content where the settings say it is, always by the item's id."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from dataset_converters import media
from dataset_converters.content_file import read_content
from dataset_converters.errors import InputError, nearest
from dataset_converters.folder import UNLISTED
from dataset_converters.manifest import read_manifest
from dataset_converters.vectors import Vectors, read_vectors
from recbole_mm.data.atomic import AtomicFile
from recbole_mm.data.content import Content, Images, ReadyVectors, Texts, Videos
from recbole_mm.options import Options, as_list


def gather_content(config: Options, item_ids: list[str]) -> dict[str, Content]:
    """The chosen modalities. Ready-made vectors take the place of raw content of the same name."""
    sources = _Sources(config, item_ids)
    files = config["vector_files"] or {}
    raw = {"image": sources.has_files("image"), "text": bool(config["text_fields"])}
    first = [name for name in raw if raw[name] or name in files]
    available = list(dict.fromkeys([*first, *files, *["video"] * sources.has_files("video")]))
    chosen = as_list(config["modalities"]) or available
    for name in chosen:
        if name not in (*available, "none"):
            among = ", ".join([*available, "none"])
            raise InputError(f"The dataset has no modality '{name}'. Set modalities among: {among}.")
    readers: dict[str, Callable[[], Content]] = {
        "image": sources.images,
        "text": sources.texts,
        "video": sources.videos,
    }
    return {
        name: sources.vectors(str(files[name])) if name in files else readers[name]()
        for name in available
        if name in chosen
    }


def unlisted_items(config: Options, item_ids: list[str]) -> np.ndarray:
    """Whether each item is missing from the user's own items table. In public data a gap means nothing."""
    folder = Path(config["data_path"])
    path, manifest = folder / f"{config['dataset']}.item", read_manifest(folder) or {}
    if not path.is_file() or "terms" in manifest:
        return np.zeros(len(item_ids), bool)
    file = AtomicFile.read(path, config)
    listed = file.cells[file.column(config["ITEM_ID_FIELD"])]
    # A conversion adds the items that it knows only from interactions at the end.
    added = manifest.get("counts", {}).get(UNLISTED, 0)
    return ~pd.Index(item_ids).isin(listed[: len(listed) - added])


class _Sources:
    def __init__(self, config: Options, item_ids: list[str]) -> None:
        self.config, self.item_ids = config, item_ids
        self.folder = Path(config["data_path"])
        self.records = read_content(self.folder) if read_manifest(self.folder) else {}

    @cached_property
    def item_file(self) -> AtomicFile:
        path = self.folder / f"{self.config['dataset']}.item"
        if not path.is_file():
            raise InputError(f"text_fields and image_field name columns of {path}, which does not exist.")
        return AtomicFile.read(path, self.config)

    def field(self, name: str) -> list[str]:
        """One text field of a converted folder, or else one column of the atomic item file."""
        stored: dict[str, str] = next((record["text"] for record in self.records.values()), {})
        if name in stored:
            return [str(self.records.get(item, {}).get("text", {}).get(name) or "") for item in self.item_ids]
        file = self.item_file
        if name not in file.types:
            known = [*stored, *file.types]
            raise InputError(
                f"The items have no field '{name}'. {nearest(name, known, 'They have: ' + ', '.join(known))}"
            )
        key = file.column(self.config["ITEM_ID_FIELD"])
        cells = file.cells.drop_duplicates(key).set_index(key, drop=False)[name]
        return cells.reindex(self.item_ids, fill_value="").tolist()

    def texts(self) -> Texts:
        return Texts.joined(map(self.field, as_list(self.config["text_fields"])))

    def has_files(self, kind: str) -> bool:
        named = self.config[f"{kind}_dir"] or (kind == "image" and self.config["image_field"])
        return bool(named) or any(record[kind] for record in self.records.values())

    def files(self, kind: str) -> list[Path | None]:
        named = self.config[f"{kind}_dir"]
        folder = self.locate(named) if named else self.folder
        if kind == "image" and self.config["image_field"]:
            return media.at_paths(self.field(self.config["image_field"]), [folder])
        if named:
            return media.named_by_id(folder, self.item_ids, kind)
        return media.at_paths((self.records.get(item, {}).get(kind) or "" for item in self.item_ids), [folder])

    def images(self) -> Images:
        return Images([None, *self.files("image")])

    def videos(self) -> Videos:
        return Videos([None, *self.files("video")], self.config["frame_count"])

    def vectors(self, name: str) -> ReadyVectors:
        path = self.locate(name)
        vectors = read_vectors(path, self.item_ids) if path.suffix.startswith(".np") else self._atomic_vectors(path)
        return ReadyVectors.aligned(vectors, self.item_ids)

    def _atomic_vectors(self, path: Path) -> Vectors:
        """RecBole's own form: a token column of item ids and a float_seq column."""
        file = AtomicFile.read(path, self.config)
        column_of = {kind: name for name, kind in reversed(file.types.items())}
        if not {"token", "float_seq"} <= set(column_of):
            raise InputError(f"{path} needs a token column of item ids and a float_seq column. Or use a .npy file.")
        rows = file.values(column_of["float_seq"])
        width = rows.map(len).mode().iloc[0]
        file.refuse(rows.map(len) != width, column_of["float_seq"], f"does not have {width} numbers like the others")
        return Vectors(file.cells[column_of["token"]].tolist(), np.stack(rows.tolist())).check(path)

    def locate(self, name: str) -> Path:
        for path in (self.folder / name, Path(name).expanduser()):
            if path.exists():
                return path
        raise InputError(f"There is no '{name}' in {self.folder} or in the working folder. Check the path.")
