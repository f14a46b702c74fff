"""Keeps a loaded dataset from one run to the next, with its split, features and content graphs."""

import json
from functools import cache
from pathlib import Path

import recbole

from dataset_converters.files import read_yaml
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.defaults import data_defaults
from recbole_mm.features.frozen import BUILT_IN
from recbole_mm.settings import Settings

# Models read these from their own settings, and features are remembered by them.
_NOT_THE_DATASETS = (*BUILT_IN, "max_text_tokens", "encoder_precision", "bin_count")


@cache
def _dataset_options() -> list[str]:
    stock = read_yaml(Path(recbole.__file__).parent / "properties" / "dataset" / "sample.yaml")
    names = [*stock, *data_defaults(), "data_path", "eval_args", "repeatable", "encoding"]
    return [name for name in names if name not in _NOT_THE_DATASETS]


class SharedData:
    def __init__(self) -> None:
        self._latest: dict[str, MultiModalDataset] = {}

    def dataset(self, config: Settings) -> MultiModalDataset:
        key = json.dumps([config[name] for name in _dataset_options()], default=str)
        if key not in self._latest:
            self._latest.clear()
            self._latest[key] = MultiModalDataset(config)
        return self._latest[key]
