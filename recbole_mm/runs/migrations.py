"""Turns what earlier releases stored into what means the same today. Everything happens in memory.

Each function is named after the format or release that it reads.
"""

import re
from collections.abc import Collection, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from recbole_mm.runs.arrays import open_arrays, pack_sparse
from recbole_mm.runs.tensor_file import TensorFile

# Release 0.3 raised a lower value of these to the least, with no word.
_BOUNDED = {"LGMRec": "temperature", "UGTPlusGCN": "temperature", "DAMRS": "temperature", "UGT": "itc_temperature"}
_LEAST_TEMPERATURE = 0.02
# By the class that has them, the parts of weights' names that format 2 spells differently.
_RENAMED_IN_2 = {
    **{model: {"tastes": "preferences"} for model in ("DualGNN", "GRCN", "LightGT")},
    **{model: {"owed": "pending_gradient"} for model in ("UGT", "TTHM")},
    "MGCN": {"taste_gates": "preference_gates"},
}


def locate(path: Path) -> Path:
    """Where a run keeps the arrays that belong in `path` today. Format 1 had .npz files."""
    return earlier if not path.exists() and (earlier := path.with_suffix(".npz")).exists() else path


def read_arrays(path: Path) -> Mapping[str, np.ndarray]:
    """The arrays of a run's scores or catalogue, in any format."""
    return _arrays_from_format_1(path) if path.suffix == ".npz" else TensorFile(path)


def _arrays_from_format_1(path: Path) -> dict[str, np.ndarray]:
    with open_arrays(path) as stored:
        arrays = {re.sub("^votes/", "similarities/", name): stored[name] for name in stored}
    if "train/shape" in arrays and "unlisted" not in arrays:  # release 0.3 knew no such pairs or items
        arrays |= pack_sparse("negative", sparse.csr_matrix(tuple(arrays["train/shape"]), dtype=np.float32))
        arrays["unlisted"] = np.zeros(0, np.int64)
    return arrays


def settings_from_0_3(stored: dict[str, Any]) -> dict[str, Any]:
    """That release accepted values which are now refused or take effect. Each becomes the value that it acted as."""
    settings = stored | {"gpu_id": stored["gpu_id"] and "0"}
    if "labeled" not in str(stored["eval_args"].get("mode")):
        settings["threshold"] = None
    if name := _BOUNDED.get(stored["model"]):
        settings[name] = max(stored[name], _LEAST_TEMPERATURE)
    if "encoder_batch_size" in stored:
        settings["encoder_batch_size"] = stored["encoder_batch_size"] or None
    if "use_transformer" in stored:  # UGT, or a model that extends it
        start = stored["use_transformer"] and stored["start"]
        settings["pretrained_file"] = stored["pretrained_file"] if start == "checkpoint" else ""
        settings["trainable_tower_layers"] = stored["trainable_tower_layers"] if start == "towers" else 0
    return settings


def model_from_0_5(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What that release and earlier ones called UGTPlus is now UGTPlusGCN. Only that has factors."""
    renamed = settings.get("model") == "UGTPlus" and "factor_size" in settings
    return {**settings, "model": "UGTPlusGCN"} if renamed else dict(settings)


def checkpoint_from_format_1(
    weights: MutableMapping[str, Any], settings: dict[str, Any], classes: Collection[str]
) -> None:
    """Changes the weights and the settings of one of our models in place. `classes` names its class and their bases."""
    settings |= settings_from_0_3(settings)
    renamed = {old: new for name in classes for old, new in _RENAMED_IN_2.get(name, {}).items()}
    for name in list(weights):
        weights[".".join(renamed.get(part, part) for part in name.split("."))] = weights.pop(name)
    if "UGTPlusGCN" in classes and "ease_size" not in settings:
        settings |= {"ease_size": 128, "ease_penalty": 250.0}  # release 0.3's defaults; EASE gets no weight
        if settings["blend"]:
            weights["weights"] = _blend_from_0_2(weights["weights"])


def _blend_from_0_2(weights: Any) -> Any:
    """That release had one weight a part, and no EASE. What it lacked gets the weight 0."""
    gnn, popularity, factors, *contents = weights.tolist()
    return weights.new_tensor([gnn, popularity, 0, factors, 0, *(each for first in contents for each in (first, 0))])
