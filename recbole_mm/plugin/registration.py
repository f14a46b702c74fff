"""Lets RecBole find our defaults, dataset, trainer and checkpoints. Stock models on stock data see none."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from recbole_mm.plugin.compatibility import replaced
from recbole_mm.plugin.hooks import after_import, wrap
from recbole_mm.registry import ALIASES, is_multi_modal, model_names, stock_name

_PLAIN_DATASET_TYPES = ("GENERAL", "TRADITIONAL", "CONTEXT")


def _has_our_data(config: Any) -> bool:
    return config["multi_modal_data"] is True


@after_import("recbole.config.configurator")
def _add_defaults(module: ModuleType) -> None:
    stock_examples = Path(str(module.__file__)).parent.parent / "dataset_example"

    @wrap(module.Config, "_get_model_and_dataset")
    def know_aliases(original: Callable[..., Any], self: Any, model: Any, dataset: Any) -> Any:
        named = model or self.external_config_dict.get("model")
        return original(self, ALIASES.get(named, model), dataset)

    @wrap(module.Config, "_load_internal_config_dict")
    def load_defaults(original: Callable[..., None], self: Any, name: str, model: Any, dataset: str) -> None:
        from recbole_mm import defaults

        kind = model.type
        if getattr(self, "wants_our_defaults", False):
            name = stock_name(model)
        if kind.name == "SEQUENTIAL" and getattr(self, "wants_our_defaults", False):
            # Our commands make the histories. As a general model, it gets no split or masking of its own from RecBole.
            kind = module.ModelType.GENERAL
        original(self, name, model if kind == model.type else SimpleNamespace(type=kind), dataset)
        if kind.name not in _PLAIN_DATASET_TYPES:
            return
        given = self.internal_config_dict | self.external_config_dict
        folder = defaults.dataset_folder(dataset, str(given["data_path"]), given.get("cache_dir"), stock_examples)
        described = defaults.folder_defaults(folder)
        ours = is_multi_modal(model) or getattr(self, "wants_our_defaults", False)
        if ours or described:
            self.dataset_folder = folder
            self.internal_config_dict |= defaults.data_defaults()
            self.internal_config_dict |= defaults.model_defaults(model, folder) if ours else {}
            if ours and not folder.exists() and getattr(self, "makes_data", True):
                # Resolved first, so that a misspelt option is refused before a long download.
                defaults.download_if_named(folder, self._get_final_config_dict())
                described = defaults.folder_defaults(folder)
            self.internal_config_dict |= described
            if not described and not getattr(self, "wants_our_defaults", False):
                # On such data RecBole's own models are split by `seed`, and ours must be tested on the same pairs.
                self.internal_config_dict["split_seed"] = given["seed"]

    @wrap(module.Config, "_set_default_parameters")
    def place_dataset(original: Callable[..., None], self: Any) -> None:
        original(self)
        if folder := vars(self).pop("dataset_folder", None):
            self.final_config_dict.update(data_path=str(folder), multi_modal_data=True)


def _serve_per_model(module: ModuleType, suffix: str, load: Callable[[], type]) -> None:
    """RecBole looks for attributes such as `UGTTrainer`."""

    def find(name: str) -> type:
        model = name.removesuffix(suffix)
        if model != name and model in model_names():
            from recbole.utils import get_model

            if is_multi_modal(get_model(model)):
                return load()
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = find


def _dataset_class() -> type:
    from recbole_mm.data.dataset import MultiModalDataset

    return MultiModalDataset


def _trainer_class() -> type:
    from recbole_mm.training.trainer import MultiModalTrainer

    return MultiModalTrainer


@after_import("recbole.data.dataset")
def _add_datasets(module: ModuleType) -> None:
    _serve_per_model(module, "Dataset", _dataset_class)


@after_import("recbole.trainer")
def _add_trainers(module: ModuleType) -> None:
    _serve_per_model(module, "Trainer", _trainer_class)


@after_import("recbole.utils.utils")
def _keep_curves_with_the_run(module: ModuleType) -> None:
    @wrap(module, "get_tensorboard")
    def get_tensorboard(original: Callable[..., Any], logger: Any) -> Any:
        from recbole_mm.training.logs import current_curves

        return current_curves.get() or original(logger)


@after_import("recbole.data.utils")
def _share_data_and_split(module: ModuleType) -> None:
    """Stock models get the same items, split and masking as ours, and no saved pickle is picked up."""

    @wrap(module, "create_dataset")
    def create_dataset(original: Callable[..., Any], config: Any) -> Any:
        return _dataset_class()(config) if _has_our_data(config) else original(config)

    @wrap(module, "load_split_dataloaders")
    def load_split_dataloaders(original: Callable[..., Any], config: Any) -> Any:
        return None if _has_our_data(config) else original(config)

    @wrap(module, "create_samplers")
    def create_samplers(original: Callable[..., Any], config: Any, dataset: Any, built_datasets: Any) -> Any:
        train, valid, test = original(config, dataset, built_datasets)
        if _has_our_data(config) and config["mask_at_test"] == "train" and isinstance(test, module.Sampler):
            test = module.Sampler(["train", "test"], built_datasets[::2], test.distribution).set_phase("test")
        return train, valid, test


@after_import("recbole.quick_start.quick_start")
def _read_plain_checkpoints(module: ModuleType) -> None:
    @wrap(module, "load_data_and_model")
    def load_data_and_model(original: Callable[..., Any], model_file: Any) -> Any:
        import torch

        from recbole_mm.training import checkpoint

        # The original imports torch locally and loads at once, so torch.load is replaced for that one call.
        def load_once(path: Any) -> Any:
            torch.load = torch_load
            # For RecBole's own files torch decides, as it would without the plugin.
            weights_only = None if Path(path).suffix == checkpoint.RECBOLE_SUFFIX else True
            return checkpoint.load(path, "cuda" if torch.cuda.is_available() else "cpu", weights_only=weights_only)

        torch_load = torch.load
        with replaced(torch, "load", load_once):
            return original(model_file)
