"""RecBole's Config made strict: it reads no `sys.argv`, evaluates nothing and refuses unknown options."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import recbole
import torch
from recbole.config import Config
from recbole.evaluator import metric_types, smaller_metrics
from recbole.utils import ModelType, general_arguments, get_model, training_arguments

from dataset_converters.errors import InputError, nearest
from dataset_converters.files import read_yaml
from recbole_mm.model_options import given_options
from recbole_mm.options import checked, choice, refusals, unknown_option
from recbole_mm.registry import ALIASES, PROPERTIES, is_multi_modal, model_names

_STOCK_MODELS = Path(recbole.__file__).parent / "properties" / "model"
_RANKING_TYPES = (ModelType.GENERAL, ModelType.TRADITIONAL, ModelType.CONTEXT)
_LEARNERS = ("adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam")


def stock_model_names() -> list[str]:
    return [path.stem for path in _STOCK_MODELS.glob("*.yaml")]


def find_model(name: str) -> Any:
    """The class of one of our models or of RecBole's, named in any letter case."""
    names = [*stock_model_names(), *model_names()]
    spellings = {known.lower(): ALIASES.get(known, known) for known in [*names, *ALIASES]}
    try:
        model = get_model(spellings.get(name.lower(), name))
    except (ValueError, AttributeError, ImportError):
        hint = nearest(name, names)
        raise InputError(
            f"There is no model '{name}'. {hint} `recbole-mm models` lists them.".replace("  ", " ")
        ) from None
    if model.type not in _RANKING_TYPES:
        raise InputError(
            f"{model.__name__} is a {model.type.name.lower()} model, which needs other data or another split. "
            "Run it with RecBole's own run_recbole."
        )
    return model


class Settings(Config):
    """Lowest first: RecBole's defaults, ours, the user's files, the user's options."""

    wants_our_defaults = True  # read by the plugin: stock models get our split and metrics too

    def __init__(
        self,
        model: str | None = None,
        dataset: Path | str | None = None,
        config_files: Sequence[Path | str] = (),
        options: Mapping[str, Any] | None = None,
        *,
        makes_data: bool = True,
    ) -> None:
        self.makes_data = makes_data  # read by the plugin: whether a missing named dataset is downloaded
        from_files = {name: value for path in config_files for name, value in read_yaml(Path(path)).items()}
        named_model, named_dataset = from_files.pop("model", "UGT"), from_files.pop("dataset", "demo")
        self._from_files, self._options = from_files, copy.deepcopy(dict(options or {}))
        location = Path(str(dataset or named_dataset))
        if len(location.parts) > 1:
            self._options["data_path"] = str(location.parent)
        with refusals("use these settings"):
            super().__init__(find_model(str(model or named_model)), location.name)
        self._check_together()

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _merge_external_config_dict(self) -> None:
        self.external_config_dict = self._from_files | self._options

    def _get_final_config_dict(self) -> dict[str, Any]:
        defaults = {"encoding": None} | self.internal_config_dict
        model_type = defaults.pop("MODEL_TYPE")
        self.given = given_options(self.model_class, defaults, self.external_config_dict)
        for name, value in [item for item in self.external_config_dict.items() if item[0] not in self.given]:
            if name in defaults:
                # Stock models' files often give a whole number as the default of a real one.
                whole = is_multi_modal(self.model_class) or name in general_arguments + training_arguments
                self.given[name] = checked(name, value, defaults[name], whole_numbers=whole)
            # One file may serve several models.
            elif name in self._options or name not in _options_of_all_models():
                raise unknown_option(
                    name, self.model, [*defaults, "model", "dataset", "config_files", "output_dir", "resume"]
                )
        self._resolved = defaults | self.given
        for metric in map(str, self._resolved["metrics"]):
            if metric.lower() not in metric_types:
                hint = nearest(metric, metric_types, f"There are: {', '.join(metric_types)}.")
                raise InputError(f"There is no metric '{metric}'. {hint}")
        return copy.deepcopy(self._resolved) | {"MODEL_TYPE": model_type}

    def _init_device(self) -> None:
        # RecBole overwrites the devices that a scheduler has granted, and ignores `use_gpu`.
        values = self.final_config_dict
        if self.given.get("gpu_id", "0") != "0":
            os.environ["CUDA_VISIBLE_DEVICES"] = values["gpu_id"]
        on_gpu = values["use_gpu"] and values["gpu_id"] and torch.cuda.is_available()
        values.update(single_spec=True, local_rank=0, device=torch.device("cuda" if on_gpu else "cpu"))

    def _check_together(self) -> None:
        self["learner"] = self["learner"].lower()
        choice(self, "learner", _LEARNERS)
        self["state"] = self["state"].upper()
        choice(self, "state", ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"))
        metric, _, k = self["valid_metric"].lower().partition("@")
        if metric not in map(str.lower, self["metrics"]) or (k and k not in map(str, self["topk"])):
            if "valid_metric" in self.given:
                raise InputError(
                    f"valid_metric {self['valid_metric']} is not among metrics {self['metrics']} at topk "
                    f"{self['topk']}. Add it to those, or choose another."
                )
            first = self["metrics"][0]
            name = (
                first if first.lower() in ("auc", "gauc", "mae", "rmse", "logloss") else f"{first}@{max(self['topk'])}"
            )
            self._resolved["valid_metric"] = self["valid_metric"] = name
            self["valid_metric_bigger"] = first.lower() not in smaller_metrics

    def knows(self, name: str) -> bool:
        return name in self._resolved

    def check_known(self, name: str) -> None:
        if not self.knows(name):
            raise unknown_option(name, self.model, self._resolved)

    def resolved(self) -> dict[str, Any]:
        """Every option's value, in a form that `config_files` accepts from any working folder."""
        place = {
            "model": self["model"],
            "dataset": self["dataset"],
            "data_path": str(Path(self["data_path"]).parent),
        }
        # A model fills in the options that it was left to choose.
        chosen = {
            name: self[name]
            for name, value in self._resolved.items()
            if value is None and isinstance(self[name], str | int)
        }
        return place | self._resolved | chosen | place


def _options_of_all_models() -> set[str]:
    files = [*_STOCK_MODELS.glob("*.yaml"), *PROPERTIES.glob("model/*.yaml")]
    return {name for path in files for name in read_yaml(path)}
