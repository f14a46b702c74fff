"""Finds each item's content where the settings say it is, always by the item's id."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dataset_converters import media
from dataset_converters.content_file import StoredContent, content_columns
from dataset_converters.errors import InputError, nearest
from dataset_converters.folder import UNLISTED
from dataset_converters.manifest import read_manifest
from dataset_converters.tables import arrays
from dataset_converters.vectors import Vectors, read_vectors
from recbole_mm.data.atomic import AtomicFile
from recbole_mm.data.content import Content, Images, ReadyVectors, Sounds, Texts, Videos
from recbole_mm.data.perturbation import perturbed
from recbole_mm.options import Options, as_list


def gather_content(config: Options, item_ids: list[str]) -> dict[str, Content]:
    """The chosen modalities. Ready-made vectors take the place of raw content of the same name."""
    sources = _Sources(config, item_ids)
    files = config["vector_files"] or {}
    raw = {"image": sources.has_files("image"), "text": bool(config["text_fields"])}
    first = [name for name in raw if raw[name] or name in files]
    last = ["video"] * sources.has_files("video") + ["audio"] * sources.has_sounds()
    available = list(dict.fromkeys([*first, *files, *last]))
    chosen = as_list(config["modalities"]) or available
    for name in chosen:
        if name not in (*available, "none"):
            among = ", ".join([*available, "none"])
            tracks = " For its videos' tracks, give --audio_from_video." * (name == "audio" and "video" in last)
            raise InputError(f"The dataset has no modality '{name}'. Set modalities among: {among}.{tracks}")
    readers: dict[str, Callable[[], Content]] = {
        "image": sources.images,
        "text": sources.texts,
        "video": sources.videos,
        "audio": partial(Sounds.of, sources.files, config),
    }
    content = {
        name: sources.vectors(name, str(files[name])) if name in files else readers[name]()
        for name in available
        if name in chosen
    }
    return perturbed(content, len(item_ids), config)


def unlisted_items(config: Options, item_ids: list[str]) -> np.ndarray:
    """Whether each item is missing from the user's own items table. In public data a gap means nothing."""
    folder = Path(config["data_path"])
    path, manifest = folder / f"{config['dataset']}.item", read_manifest(folder) or {}
    if not path.is_file() or "terms" in manifest:
        return np.zeros(len(item_ids), bool)
    file = AtomicFile.read(path, config)
    rows = file.rows_of(file.column(config["ITEM_ID_FIELD"]), item_ids)
    # A conversion adds the items that it knows only from interactions at the end.
    added = manifest.get("counts", {}).get(UNLISTED, 0)
    return (rows < 0) | (rows >= len(file.cells) - added)


class _Sources:
    def __init__(self, config: Options, item_ids: list[str]) -> None:
        self.config, self.item_ids = config, item_ids
        self.folder = Path(config["data_path"])
        converted = read_manifest(self.folder)
        self.stored = content_columns(self.folder) if converted else StoredContent(arrays.blanks(0), {}, {})

    def _aligned(self, column: pa.ChunkedArray) -> list[str]:
        return arrays.strings_at(column, self._stored_rows)

    @cached_property
    def _stored_rows(self) -> np.ndarray:
        return arrays.places_in(self.item_ids, self.stored.item_ids)

    @cached_property
    def item_file(self) -> AtomicFile:
        path = self.folder / f"{self.config['dataset']}.item"
        if not path.is_file():
            raise InputError(f"text_fields and image_field name columns of {path}, which does not exist.")
        return AtomicFile.read(path, self.config)

    def field(self, name: str) -> list[str]:
        """One text field of a converted folder, or else one column of the atomic item file."""
        if name in self.stored.texts:
            return self._aligned(self.stored.texts[name])
        file = self.item_file
        if name not in file.types:
            known = [*self.stored.texts, *file.types]
            raise InputError(
                f"The items have no field '{name}'. {nearest(name, known, 'They have: ' + ', '.join(known))}"
            )
        rows = file.rows_of(file.column(self.config["ITEM_ID_FIELD"]), self.item_ids)
        return arrays.strings_at(arrays.from_pandas(file.cells[name]), rows)

    def texts(self) -> Texts:
        return Texts.joined(map(self.field, as_list(self.config["text_fields"])))

    def has_files(self, kind: str) -> bool:
        named = self.config[f"{kind}_dir"] or (kind == "image" and self.config["image_field"])
        stored = self.stored.media.get(kind)
        return bool(named or (stored is not None and pc.any(pc.not_equal(stored, "")).as_py()))

    def has_sounds(self) -> bool:
        if not self.config["audio_from_video"]:
            return self.has_files("audio")
        if not self.has_files("video"):
            raise InputError("audio_from_video would have no effect: the dataset has no videos. Set video_dir.")
        if "audio" in (self.config["vector_files"] or {}):
            raise InputError("audio_from_video would have no effect beside audio vectors. Take them off vector_files.")
        return True

    def files(self, kind: str) -> list[Path | None]:
        named = self.config[f"{kind}_dir"]
        folder = self.locate(named) if named else self.folder
        if kind == "image" and self.config["image_field"]:
            return media.at_paths(self.field(self.config["image_field"]), [folder])
        if named:
            return media.named_by_id(folder, self.item_ids, kind)
        if kind not in self.stored.media:
            return [None] * len(self.item_ids)
        return media.at_paths(self._aligned(self.stored.media[kind]), [folder])

    def images(self) -> Images:
        return Images([None, *self.files("image")])

    def videos(self) -> Videos:
        return Videos([None, *self.files("video")], self.config["frame_count"])

    def vectors(self, modality: str, name: str) -> ReadyVectors:
        """`name` is a file, or an atomic file and one of its columns, as in `shop.item:text_emb`."""
        named = re.fullmatch(r"(.+\.\w+):([^:/\\]+)", name)
        file, column = named.groups() if named else (name, None)
        path = self.locate(file)
        if path.suffix.startswith(".np") and not column:
            return ReadyVectors.aligned(read_vectors(path, self.item_ids), self.item_ids)
        return ReadyVectors.aligned(
            _atomic_vectors(AtomicFile.read(path, self.config), modality, column), self.item_ids
        )

    def locate(self, name: str) -> Path:
        for path in (self.folder / name, Path(name).expanduser()):
            if path.exists():
                return path
        raise InputError(f"There is no '{name}' in {self.folder} or in the working folder. Check the path.")


def _atomic_vectors(file: AtomicFile, modality: str, column: str | None) -> Vectors:
    """RecBole's own form: a token column of item ids and a float_seq column. An item with an empty cell has none."""
    keys, choices = ([name for name in file.types if file.types[name] == kind] for kind in ("token", "float_seq"))
    if not keys or not choices:
        raise InputError(f"{file.path} needs a token column of item ids and a float_seq column. Or use a .npy file.")
    column = column or (choices[0] if len(choices) == 1 else modality)
    if column not in choices:
        raise InputError(
            f"{file.path} has no vector column '{column}'. It has: {', '.join(choices)}. "
            f"Choose one, as in --vector_files='{{{modality}: {file.path.name}:{choices[-1]}}}'."
        )
    numbers, offsets = file.sequences(column)
    widths = pd.Series(np.diff(offsets), file.cells.index)
    if not (given := widths > 0).any():
        raise InputError(f"{file.path}: {column} is empty in every row. Give some item a vector.")
    width = widths[given].mode().iloc[0]
    file.refuse(given & (widths != width), column, f"does not have {width} numbers like the others")
    return Vectors(file.cells[keys[0]][given].tolist(), numbers.reshape(-1, width)).check(file.path)
