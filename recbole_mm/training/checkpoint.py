"""Checkpoints that hold only tensors and plain values, so that loading one runs no code."""

import copy
import zipfile
from enum import Enum
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import torch
from recbole.config import Config
from recbole.utils import enum_type
from scipy import sparse

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_file

_KIND = "__kind__"


def save(state: dict[str, Any], path: Path | str) -> None:
    with atomic_file(Path(path)) as stream:
        torch.save(_plain(state), stream)


def load(path: Path | str, map_location: Any = "cpu") -> dict[str, Any]:
    with Path(path).open("rb") as stream:
        try:
            check_intact(stream)
            stored = torch.load(stream, map_location=map_location, weights_only=True)
        except Exception as error:  # a damaged file fails anywhere in the unpickler
            raise InputError(
                f"{path} is damaged, or holds objects whose loading would run code. Use another checkpoint."
            ) from error
    return restore(stored)


def check_intact(stream: IO[bytes]) -> None:
    """torch stores a checksum of each tensor, but does not look at it when loading."""
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            if archive.testzip():
                raise InputError(f"{stream.name} is damaged. Copy it again, or train again.")
    stream.seek(0)


def _mapped(container: Any, change: Any) -> Any:
    if isinstance(container, dict):
        changed = copy.copy(container)  # a state_dict has attributes of its own
        for key, value in container.items():
            changed[key] = change(value)
        return changed
    return type(container)(map(change, container)) if type(container) in (list, tuple) else container


def _plain(value: Any) -> Any:
    if isinstance(value, Config):
        return {_KIND: "config", "value": _plain(value.final_config_dict)}
    if isinstance(value, Enum) and type(value).__module__ == enum_type.__name__:
        return {_KIND: "enum", "value": [type(value).__name__, value.name]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        kind = "matrix" if isinstance(value, np.matrix) else "array"
        return {_KIND: kind, "value": torch.from_numpy(np.require(value, requirements=["C", "W", "E"]))}
    if sparse.issparse(value):
        rows = value.tocsr()
        return {
            _KIND: "sparse",
            "value": _plain([rows.data, rows.indices, rows.indptr, rows.shape, value.format]),
        }
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, PurePath) else _mapped(value, _plain)


def restore(stored: Any) -> Any:
    """The inverse of what `save` does to configs, enums and arrays."""
    stored = _mapped(stored, restore)
    if not isinstance(stored, dict) or _KIND not in stored:
        return stored
    value = stored["value"]
    match stored[_KIND]:
        case "config":
            return _config(value)
        case "enum":
            return getattr(enum_type, value[0]).__members__[value[1]]
        case "sparse":
            return sparse.csr_matrix(tuple(value[:3]), shape=value[3]).asformat(value[4])
        case "matrix":
            return np.asmatrix(value.cpu().numpy())
    return value.cpu().numpy()


def _config(values: dict[str, Any]) -> Config:
    # Config's constructor would read sys.argv and evaluate the stored text.
    config = Config.__new__(Config)
    config._init_parameters_category()
    if values["device"].type == "cuda":  # the machine that saved it may have had other GPUs
        values["device"] = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # A stored path must not lead RecBole to unpickle a saved dataset or loader of the file's choosing.
    config.final_config_dict = values | {"dataset_save_path": None, "dataloaders_save_path": None}
    config.yaml_loader = config._build_yaml_loader()
    return config
