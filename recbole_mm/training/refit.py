"""Training on all of a dataset, with nothing held out, for a model that is to be served."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from recbole.utils import init_seed

from dataset_converters.files import atomic_folder, write_yaml
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.registry import is_multi_modal
from recbole_mm.runs.folder import Result, RunFolder
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint
from recbole_mm.training.assembly import build_trainer, loaders
from recbole_mm.training.identity import Identity
from recbole_mm.training.snapshot import write_snapshot

logger = logging.getLogger(__name__)


def refit(
    folder: RunFolder, config: Settings, dataset: MultiModalDataset, described: Result, identity: Identity
) -> None:
    """Train anew with what validation chose, into the run's `refit` folder."""

    def take_choices(model: Any) -> None:
        if is_multi_modal(type(model)):
            model.take_choices(checkpoint.load(folder.best)["state_dict"])

    logger.info("Refitting on all the data, up to epoch %d.", described.best_epoch)
    with atomic_folder(folder.refit) as path:
        draft = RunFolder(path)
        result = fit_on_all(draft, config, dataset, described, described.best_epoch, take_choices)
        identity.write(draft)
        draft.write_result(result)


def fit_on_all(
    folder: RunFolder,
    config: Settings,
    dataset: MultiModalDataset,
    described: Result,
    epochs: int,
    prepare: Callable[[Any], None],
) -> Result:
    """Write the settings, ids, weights and vectors. `prepare` is given the model before its first epoch."""
    init_seed(config["seed"], config["reproducibility"])
    whole = dataset.unsplit()
    train_data = loaders(config, whole)[0]
    trainer = build_trainer(config, train_data, folder)
    prepare(trainer.model)
    trainer.fit_for(epochs, train_data)
    write_yaml(folder.settings, config.resolved())
    folder.write_ids(dataset.user_ids, dataset.item_ids)
    write_snapshot(folder, config, trainer.model.eval(), whole.build())
    return replace(described, seconds=trainer.seconds, history=trainer.history, on_all_data=True)
