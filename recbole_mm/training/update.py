"""A new run from an earlier one and a newer dataset, in a small part of the time that training takes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from recbole.utils import ModelType

from dataset_converters.errors import InputError
from dataset_converters.files import atomic_folder, read_yaml
from recbole_mm.data.content import vector_width
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import usage
from recbole_mm.models.warm_start import Earlier, matches
from recbole_mm.options import checked
from recbole_mm.registry import is_multi_modal, reads_content
from recbole_mm.runs import migrations
from recbole_mm.runs.arrays import group, unpack_sparse
from recbole_mm.runs.folder import Result, RunFolder
from recbole_mm.runs.scorers import unpack_scorer
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint, reopening
from recbole_mm.training.description import described, feature_sources
from recbole_mm.training.identity import PLACES, Identity
from recbole_mm.training.logs import logging_to
from recbole_mm.training.refit import fit_on_all

_EPOCH_SHARE = 0.1  # of the epochs that validation chose


def update(
    run: Path | str,
    dataset: Path | str,
    *,
    model: str | type | None = None,
    output_dir: Path | str | None = None,
    epochs: int | None = None,
    **options: Any,
) -> Result:
    """Go on from a finished run's weights on all of a newer dataset. The earlier run is not changed.

    Users and items are matched by id. Nothing is held out, so the new run has lists but no metrics.

    Args:
        run: The earlier run's folder. If it was refitted, the refitted weights are taken.
        dataset: The newer dataset's name, or the path of its folder. It holds the whole log, not only what is new.
        model: The run's model, as in `train`, if it is your own and is not installed.
        output_dir: The new run's folder, which must be new or empty. The default is a new folder under `runs`.
        epochs: How long to train. The default is a tenth of the epochs that validation chose, rounded up.
        **options: Settings that name a place or a device, such as `data_path`. All others are the earlier run's.

    Returns:
        The new run's `result.json`, whose `changes` count the new and the withdrawn users and items.

    Raises:
        InputError: The run is unfinished, its model cannot be updated, or its encoders or modalities have changed.
    """
    given = RunFolder.existing(run)
    if not given.result.exists():
        raise InputError(f"{run} is not finished. Go on with `recbole-mm train --resume={run}`.")
    earlier = given.served()
    if not earlier.scores.exists():
        raise InputError(f"{run} has no stored scores. Make them with `recbole-mm train --resume={run} --refit`.")
    config = _settings(earlier, reopening.stored_model(earlier, model), dataset, options)
    chosen = earlier.read_result().best_epoch
    epochs = _epochs(config, chosen, epochs)
    if identity := Identity.read(earlier):
        identity.check(given.path, config)
    folder = RunFolder.new(output_dir, config["model"], config["dataset"])
    if given.path.resolve() in folder.path.resolve().parents:
        raise InputError(f"{folder.path} lies within the earlier run. Choose another --output_dir.")
    _check_empty(folder.path)
    # A server that watches the parent folder sees the run only once it is whole.
    with atomic_folder(folder.path) as path:
        result = _update_into(RunFolder(path), earlier, config, epochs)
        result = replace(result, folder=folder.path, best_epoch=chosen, updated_from=given.path.resolve().name)
        RunFolder(path).write_result(result)
        _check_empty(folder.path)
    return result


def _check_empty(path: Path) -> None:
    if path.exists() and any(path.iterdir()):
        raise InputError(f"{path} is not empty. Choose a new --output_dir.")


def _settings(earlier: RunFolder, model: Any, dataset: Path | str, options: Mapping[str, Any]) -> Settings:
    for name in options:
        if name not in PLACES:
            raise InputError(f"An update keeps the run's settings, so it takes no {name}. Leave it out, or train anew.")
    stored = read_yaml(earlier.settings)
    if stored.get("cold_share"):
        raise InputError(f"{earlier.path} held items out with cold_share. Update a run that was trained without it.")
    if not (_learns_nothing(model) or (is_multi_modal(model) and model.id_tables is not None)):
        raise InputError(
            f"{model.__name__} cannot start from an earlier run. Train it again with --refit, or choose a model of "
            "which `recbole-mm models` says that it can be updated."
        )
    # A converted folder says itself whether it has a split of its own.
    of_the_folder = ["data_path", *["benchmark_filename"] * bool(earlier.read_result().source)]
    return reopening.stored_settings(earlier, {**options, "model": model, "dataset": dataset}, without=of_the_folder)


def _learns_nothing(model: Any) -> bool:
    """Such a model is computed from the data alone."""
    return model.type == ModelType.TRADITIONAL


def _epochs(config: Settings, chosen: int, given: Any) -> int:
    if given is None:
        return math.ceil(_EPOCH_SHARE * chosen)
    if _learns_nothing(config.model_class):
        raise InputError(f"epochs would have no effect: {config['model']} is computed anew from the data.")
    return checked("epochs", given, 1)


def _update_into(folder: RunFolder, earlier: RunFolder, config: Settings, epochs: int) -> Result:
    with logging_to(folder.log, config["state"]), usage.watching() as encoders:
        dataset = MultiModalDataset(config)
        train, result = dataset.build()[0], described(folder, config, dataset)
        scores, (user_ids, item_ids) = migrations.read_arrays(earlier.scores), earlier.read_ids()
        users = matches(["", *dataset.user_ids], ["", *user_ids])
        items = matches(["", *dataset.item_ids], ["", *item_ids])
        if not (items > 0).any():
            raise InputError(f"{config['dataset']} has none of the run's items. Check its ids, or train a new run.")
        _check_modalities(earlier, train)

        def start(model: Any) -> None:
            if is_multi_modal(type(model)):
                scorer = unpack_scorer(scores, unpack_sparse(scores, "train"), earlier)
                model.warm_start(Earlier(checkpoint.load(earlier.best)["state_dict"], scorer, users, items))

        on_offer = np.setdiff1d(np.delete(items.numpy(), train.unlisted()), [-1, 0])
        changes = {
            "new_users": int((users < 0).sum()),
            "new_items": int((items < 0).sum()),
            "withdrawn_users": len(user_ids) - int((users > 0).sum()),
            "withdrawn_items": len(item_ids) - len(np.union1d(on_offer, scores["unlisted"])),
        }
        result = fit_on_all(folder, config, dataset, result, epochs, start)
        Identity.of(config, dataset).with_encoders(encoders, config).write(folder)
        return replace(result, changes=changes, encoders=feature_sources(config, train, encoders))


def _check_modalities(earlier: RunFolder, dataset: MultiModalDataset) -> None:
    """The weights are tied to the modalities by position."""
    if not reads_content(dataset.config.model_class):
        return
    before = [(name, int(width)) for name, width in group(migrations.read_arrays(earlier.catalogue), "kinds").items()]
    now = [(name, vector_width(modality)) for name, modality in dataset.content.items()]
    if before != now:
        had, has = (
            ", ".join(f"{name} vectors of width {width}" if width else name for name, width in kinds) or "no content"
            for kinds in (before, now)
        )
        raise InputError(f"The run was trained on {had}, and the dataset has {has}. Convert it alike, or train anew.")
