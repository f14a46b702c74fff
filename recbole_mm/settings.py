"""RecBole's Config made strict: it reads no `sys.argv`, evaluates nothing and refuses unknown options."""

import copy
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from recbole.config import Config
from recbole.evaluator import metric_types, smaller_metrics
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import InputType, ModelType, general_arguments, get_model, training_arguments

from dataset_converters.errors import InputError, nearest
from dataset_converters.files import read_yaml
from recbole_mm import registry, stock_options, stock_sequential
from recbole_mm.blocks import processes
from recbole_mm.model_options import given_options
from recbole_mm.options import checked, choice, refusals, unknown_option
from recbole_mm.registry import ALIASES, PLAIN_MODELS, PROPERTIES, is_multi_modal, model_names
from recbole_mm.runs.migrations import model_from_0_5

_RANKING_TYPES = (ModelType.GENERAL, ModelType.TRADITIONAL, ModelType.CONTEXT, ModelType.SEQUENTIAL)
_LEARNERS = ("adam", "adamw", "sgd", "adagrad", "rmsprop")  # sparse_adam needs sparse gradients, which no model gives
_OUR_FORMS = {"Pop": "popular", "LightGCN": "faster_stock", "EASE": "faster_stock"}  # of RecBole's models, by module
_PRETRAINED = ("image_encoder", "text_encoder", "audio_encoder", "pretrained_file", "pretrained_tokenizer")


def find_model(given: str | type) -> Any:
    """The model that the user gives: a name in any letter case, a file or module to import it from, or the class."""
    model: Any = given
    if not isinstance(given, type):
        model = _imported(str(given)) if registry.is_reference(str(given)) else _named(str(given))
    elif not (issubclass(given, AbstractRecommender) and hasattr(given, "type")):
        raise InputError(f"{given.__name__} is not a model. Write a subclass of recbole_mm.MultiModalRecommender.")
    if model.type not in _RANKING_TYPES:
        raise InputError(
            f"{model.__name__} is a {model.type.name.lower()} model, which needs other data or another split. "
            "Run it with RecBole's own run_recbole."
        )
    if need := stock_sequential.UNSUPPORTED.get(registry.stock_name(model)):
        raise InputError(f"{model.__name__} {need}. Run it with RecBole's own run_recbole.")
    if module := _OUR_FORMS.get(registry.origin_of(model)):
        return getattr(import_module(f"recbole_mm.models.{module}"), model.__name__)
    return registry.remember(model)


def recorded_model(origin: str) -> Any:
    """The model that a data file names. Such a file never makes us import the user's code."""
    return find_model(registry.recorded_class(origin) if registry.is_reference(origin) else origin)


def _imported(reference: str) -> type:
    # Unlike `python -m`, an installed command does not look for packages in the working folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return registry.import_model(reference)


def _named(name: str) -> Any:
    names = [*registry.stock_model_names(), *model_names(), *PLAIN_MODELS]
    spellings = {known.lower(): ALIASES.get(known, known) for known in [*names, *ALIASES]}
    try:
        return get_model(spellings.get(name.lower(), name))
    except InputError:  # of an installed model that cannot be imported
        raise
    except (ValueError, AttributeError, ImportError):
        hint = nearest(name, names, "Give your own as FILE.py:CLASS.")
        raise InputError(f"There is no model '{name}'. {hint} `recbole-mm models` lists them.") from None


class Settings(Config):
    """Lowest first: RecBole's defaults, ours, the user's files, the user's options."""

    wants_our_defaults = True  # read by the plugin: stock models get our split and metrics too

    def __init__(
        self,
        model: str | type | None = None,
        dataset: Path | str | None = None,
        config_files: Sequence[Path | str | Mapping[str, Any]] = (),
        options: Mapping[str, Any] | None = None,
        *,
        makes_data: bool = True,
        may_be_idle: Collection[str] = (),
    ) -> None:
        """An option that would have no effect is refused. One in `may_be_idle` is left out, and listed in `idle`."""
        self.makes_data = makes_data  # read by the plugin: whether a missing named dataset is downloaded
        layers = (file if isinstance(file, Mapping) else read_yaml(Path(file)) for file in config_files)
        from_files = model_from_0_5({name: value for layer in layers for name, value in layer.items()})
        named_model, named_dataset = from_files.pop("model", "UGT"), from_files.pop("dataset", "demo")
        self._from_files, self._options = copy.deepcopy((from_files, dict(options or {})))
        self._may_be_idle = may_be_idle
        name = self._locate(dataset or str(named_dataset))
        with refusals("use these settings"):
            super().__init__(find_model(model) if model else recorded_model(str(named_model)), name)
        self._check_together()

    def _locate(self, dataset: Path | str) -> str:
        """The dataset's name. A path, however it is spelt, also sets `data_path`."""
        path = Path(dataset).expanduser()
        spelt_as_path = len(path.parts) != 1 or (path.is_dir() if isinstance(dataset, Path) else dataset != path.name)
        if not spelt_as_path:
            return path.name
        path = Path(os.path.abspath(path))  # noqa: PTH100  (resolving a link would change the name)
        parent = self._options.setdefault("data_path", str(path.parent))
        if Path(parent).expanduser().resolve() != path.parent.resolve():
            raise InputError(f"The dataset {dataset} is a path, so data_path={parent} would have no effect. Give one.")
        return path.name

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
                self.given[name] = checked(name, value, _example(name, value, defaults[name]), whole_numbers=whole)
            # One file may serve several models.
            elif name in self._options or name not in _options_of_all_models():
                raise unknown_option(
                    name, self.model, [*defaults, "model", "dataset", "config_files", "output_dir", "resume"]
                )
        self._drop_idle(defaults)
        self._resolved = defaults | self.given
        for metric in map(str, self._resolved["metrics"]):
            if metric.lower() not in metric_types:
                hint = nearest(metric, metric_types, f"There are: {', '.join(metric_types)}.")
                raise InputError(f"There is no metric '{metric}'. {hint}")
        return copy.deepcopy(self._resolved) | {"MODEL_TYPE": model_type}

    def _drop_idle(self, defaults: Mapping[str, Any]) -> None:
        for name, keys in stock_options.KEYS.items():
            for key in self.given.get(name) or ():
                if key not in keys:
                    raise InputError(f"{name} has no key '{key}'. {nearest(str(key), keys, 'Use ' + ', '.join(keys))}")
        self.idle: dict[str, str] = {}
        for path, reason in stock_options.idle_options(self.model_class, {**defaults, **self.given}).items():
            name, _, key = path.partition(".")
            given, usual = (self.given.get(name) or {}, defaults[name] or {}) if key else (self.given, defaults)
            if (key := key or name) in given and given[key] != usual.get(key):
                self.idle[name] = f"{path} would have no effect: {reason}."
                if name not in self._may_be_idle:
                    raise InputError(self.idle[name])
                del given[key]

    def _init_device(self) -> None:
        # RecBole overwrites the devices that a scheduler has granted, and ignores `use_gpu`.
        values, device = self.final_config_dict, torch.device("cpu")
        if values["use_gpu"] and values["gpu_id"] not in ("", None):
            device = _gpu(values["gpu_id"])
        values.update(single_spec=True, local_rank=0, device=device)

    def _check_together(self) -> None:
        needs_negatives = self["MODEL_INPUT_TYPE"] == InputType.PAIRWISE
        if stock_sequential.is_sequential(self.model_class):
            stock_sequential.check(self)
            if not (needs_negatives := stock_sequential.reads_negatives(self.model_class, self["loss_type"])):
                self["train_neg_sample_args"] = None  # RecBole would add them to the batches as targets
                self._set_train_neg_sample_args()
        if needs_negatives and self["train_neg_sample_args"]["distribution"] == "none":
            raise InputError(f"{self['model']} learns from negatives, so train_neg_sample_args must draw some.")
        if self["refit"] and self["cold_share"]:
            raise InputError("refit trains on all the data, and cold_share holds items out. Give one of them.")
        if self["clip_grad_norm"] and "max_norm" not in self["clip_grad_norm"]:
            raise InputError("clip_grad_norm needs a max_norm, as in '{max_norm: 5}'.")
        if self["rm_dup_inter"] is not None:
            choice(self, "rm_dup_inter", ("first", "last"))
        if self["enable_scaler"] and self["device"].type != "cuda":
            raise InputError("enable_scaler would have no effect: there is no GPU.")
        if self["log_wandb"] and not (sys.modules.get("wandb") or find_spec("wandb")):
            raise InputError("log_wandb needs Weights & Biases: pip install wandb.")
        choice(self, "stop_on", ("valid_metric", "loss"))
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
            "model": registry.origin_of(self.model_class),
            "dataset": self["dataset"],
            "data_path": str(Path(self["data_path"]).parent),
        }
        folders = {
            name: str(Path(self[name]).expanduser().absolute())
            for name in _PRETRAINED
            if self[name] not in (None, "", "pixels", "words", "spectrum") and Path(self[name]).expanduser().exists()
        }
        return place | self._resolved | folders | place


def _example(name: str, value: Any, default: Any) -> Any:
    """A value of the option's type. Where None is allowed, it is spelt as in YAML or in Python."""
    if name in stock_options.KINDS:
        return None if value in ("None", "~", "null") else stock_options.KINDS[name]()
    return default


def _gpu(gpu_id: str) -> torch.device:
    """`gpu_id` counts among the visible GPUs. Without any, the default falls back to the CPU."""
    if gpu_id == "0":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")  # under torchrun, each process's own
    if processes.launched() or gpu_id not in map(str, range(torch.cuda.device_count())):
        raise InputError(
            f"gpu_id={gpu_id} is not one of the {torch.cuda.device_count()} visible GPUs. "
            "To use several, start with torchrun and leave it out."
        )
    return torch.device("cuda", int(gpu_id))


def _options_of_all_models() -> set[str]:
    files = [*registry.stock_model_files(), *PROPERTIES.glob("model/*.yaml")]
    outside: list[Any] = list(filter(is_multi_modal, registry.given_models()))
    declared = [*map(read_yaml, files), *(model.options_class.model_fields for model in outside)]
    return {name for options in declared for name in options}
