"""Checkpoints that hold only tensors and plain values, so that loading one runs no code."""

import copy
import zipfile
from collections import OrderedDict
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.utils import enum_type
from scipy import sparse

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_file
from recbole_mm import registry
from recbole_mm.runs import migrations
from recbole_mm.runs.tensor_file import TensorFile, is_tensor_file, write_tensor_file
from recbole_mm.runs.version import FORMAT_VERSION, check_version
from recbole_mm.training.flattening import flatten, unflatten

RECBOLE_SUFFIX = ".pth"
_KIND = "__kind__"


def save(state: dict[str, Any], path: Path | str) -> None:
    """Write a safetensors file. RecBole's own `.pth` files keep torch's format, as its models read them directly."""
    path, plain = Path(path), _plain(state)
    if path.suffix == RECBOLE_SUFFIX:
        with atomic_file(path) as stream:
            torch.save(plain | {"format_version": FORMAT_VERSION}, stream)
        return
    if versions := getattr(state.get("state_dict"), "_metadata", None):  # some of torch's layers read theirs
        plain["module_versions"] = versions
    write_tensor_file(path, *flatten(plain))


def load(path: Path | str, map_location: Any = "cpu", *, weights_only: bool | None = True) -> dict[str, Any]:
    """The state that `save` was given, in any format. `weights_only` goes to `torch.load`, for files in its format."""
    path = Path(path)
    if not is_tensor_file(path):
        return _from_torch_format(path, map_location, weights_only)
    file = TensorFile(path)
    state = _restored(unflatten(file, file.plain_values, map_location))
    if versions := state.pop("module_versions", None):
        state["state_dict"] = OrderedDict(state["state_dict"])
        state["state_dict"]._metadata = versions
    return state


def _from_torch_format(path: Path, map_location: Any, weights_only: bool | None) -> dict[str, Any]:
    with path.open("rb") as stream:
        try:
            # torch stores a checksum of each tensor, but does not look at it when loading.
            with zipfile.ZipFile(stream) as archive:
                if member := archive.testzip():
                    raise zipfile.BadZipFile(member)
            stream.seek(0)
            stored = torch.load(stream, map_location=map_location, weights_only=weights_only)
        except Exception as error:  # a damaged file fails anywhere in the unpickler
            raise InputError(
                f"{path} is damaged, or holds objects whose loading would run code. Use another checkpoint."
            ) from error
    state = _restored(stored)
    check_version(path, version := state.pop("format_version", 1))
    if version == 1 and (model := state["config"]["model"]) in registry.model_names():
        classes = [base.__name__ for base in registry.model_class(model).__mro__]
        migrations.checkpoint_from_format_1(state["state_dict"], state["config"].final_config_dict, classes)
    return state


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


def _restored(stored: Any) -> Any:
    """The inverse of `_plain`."""
    stored = _mapped(stored, _restored)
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
    config.final_config_dict = migrations.model_from_0_5(values) | {
        "dataset_save_path": None,
        "dataloaders_save_path": None,
    }
    config.yaml_loader = config._build_yaml_loader()
    return config
