"""Brings a stored run back together with its settings and its dataset."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from recbole.utils import init_seed

from dataset_converters.errors import InputError
from dataset_converters.files import read_yaml
from recbole_mm import registry
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.runs import migrations
from recbole_mm.runs.arrays import unpack_sparse
from recbole_mm.runs.folder import RunFolder
from recbole_mm.settings import Settings, find_model, recorded_model
from recbole_mm.stock_sequential import is_sequential
from recbole_mm.training import checkpoint, sequential
from recbole_mm.training.identity import Identity
from recbole_mm.training.snapshot import write_snapshot


def _read_settings(path: Path) -> dict[str, Any]:
    return migrations.model_from_0_5(read_yaml(path))


def stored_model(folder: RunFolder, given: str | type | None = None) -> Any:
    """The run's model. An outside one must be `given`, installed, or already named in this process."""
    origin = str(_read_settings(folder.settings)["model"])
    if not given:
        try:
            return recorded_model(origin)
        except registry.ModelNotNamed:
            if not (given := registry.registered_model(registry.class_name(origin))):
                raise
    model = find_model(given)
    is_namesake = registry.is_reference(origin) and not registry.is_outside(model)
    if model.__name__ != registry.class_name(origin) or is_namesake:
        raise _other_model(folder, origin)
    return model


def _other_model(folder: RunFolder, origin: str) -> InputError:
    return InputError(f"{folder.path} was started with model={origin}. Name that model, or start a new run.")


def stored_settings(
    folder: RunFolder,
    options: Mapping[str, Any],
    config_files: Sequence[Path | str] = (),
    *,
    without: Collection[str] = (),
) -> Settings:
    """The run's own settings, below these. Options that its release accepted and ignored stay without effect."""
    stored, options = (
        {name: value for name, value in _read_settings(folder.settings).items() if name not in without},
        dict(options),
    )
    if folder.ids.exists() and not folder.identity.exists():
        stored = migrations.settings_from_0_3(stored)
    given = {name for name, value in options.items() if value != stored.get(name)}
    model, dataset = stored_model(folder, options.pop("model", None)), options.pop("dataset", None)
    for values in map(_read_settings, map(Path, config_files)):
        if registry.class_name(str(values.get("model", model.__name__))).lower() != model.__name__.lower():
            raise _other_model(folder, stored["model"])
    return Settings(
        model, dataset, [stored, *config_files], options, makes_data=False, may_be_idle=stored.keys() - given
    )


def check_unchanged(folder: RunFolder, config: Settings, dataset: MultiModalDataset) -> None:
    if identity := Identity.read(folder):
        identity.check(folder.path, config, dataset)
        return
    # A run of release 0.3 knows only its ids and, once it has finished, its split.
    same = folder.read_ids() == (dataset.user_ids, dataset.item_ids)
    if same and folder.scores.exists():
        same = not (unpack_sparse(migrations.read_arrays(folder.scores), "train") != dataset.build()[0].pairs()).nnz
    if not same:
        raise InputError(f"Since {folder.path} was trained, its dataset changed. Restore it, or start a new run.")


def snapshot_into(scratch: RunFolder, folder: RunFolder, config: Settings) -> None:
    """Make what recommending needs for a run that was stopped, or stored without it. The run is not touched."""
    if not folder.best.exists():
        raise InputError(f"{folder.path} holds no weights yet. Go on with `recbole-mm train --resume={folder.path}`.")
    dataset = MultiModalDataset(config)
    check_unchanged(folder, config, dataset)
    parts, state = dataset.build(), checkpoint.load(folder.best, config["device"])
    init_seed(config["seed"], config["reproducibility"])
    train = sequential.examples(config, parts[0]) if is_sequential(config.model_class) else parts[0]
    model = config.model_class(config, train).to(config["device"])
    model.load_state_dict(state["state_dict"])
    model.load_other_parameter(state["other_parameter"])
    write_snapshot(scratch, config, model, parts)
