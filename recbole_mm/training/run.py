"""One run, from settings to `result.json`."""

import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from recbole.utils import init_seed

from dataset_converters.errors import InputError
from dataset_converters.files import read_yaml, write_yaml
from recbole_mm.blocks import processes
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import usage
from recbole_mm.ownership import locked
from recbole_mm.runs.folder import Result, RunFolder
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint, reopening
from recbole_mm.training.assembly import build_trainer, loaders
from recbole_mm.training.batches import takes_our_batches
from recbole_mm.training.breakdown import breakdown
from recbole_mm.training.cold import chance_recall, cold_targets, cold_tests
from recbole_mm.training.cold_users import ColdUsers
from recbole_mm.training.description import described, feature_sources
from recbole_mm.training.identity import PLACES, Identity
from recbole_mm.training.logs import logging_to
from recbole_mm.training.loop import TrainingLoop
from recbole_mm.training.memory import watching_memory
from recbole_mm.training.ranking import Ranking, means
from recbole_mm.training.refit import refit
from recbole_mm.training.shared import SharedData
from recbole_mm.training.snapshot import write_snapshot

logger = logging.getLogger(__name__)

_CHANGEABLE = ("epochs", "stopping_step", "refit")


def train(
    model: str | type | None = None,
    dataset: Path | str | None = None,
    *,
    config_files: Sequence[Path | str] = (),
    output_dir: Path | str | None = None,
    **options: Any,
) -> Result:
    """Train a model, choose its best epoch on validation, and test it.

    Args:
        model: One of `recbole-mm models` or of RecBole's, or your own as its class, as `"FILE.py:CLASS"` or as
            `"package.module:CLASS"`. The default is UGT.
        dataset: A dataset's name or the path of its folder. The default is the synthetic `demo`.
        config_files: YAML files of settings. A later one overrides an earlier one.
        output_dir: The run folder, which must be new or empty. The default is a new folder under `runs`.
        **options: Settings, which override those of the files. With `refit=True`, the model that makes lists is
            trained again on all the data.

    Returns:
        The figures that the run folder's `result.json` holds.

    Raises:
        InputError: A setting or an input file is wrong.
    """
    with processes.joined():
        with processes.first_on_each_machine():
            config = Settings(model, dataset, config_files, options)
        if processes.rank():
            return _follow(config)
        folder = RunFolder.new(output_dir, config["model"], config["dataset"])
        with locked(folder.path):
            folder.check_unused()
            return _start(folder, config)


def _start(folder: RunFolder, config: Settings) -> Result:
    try:
        return run_in(folder, config)
    except (InputError, OSError):
        # A run that was refused before it saved anything must not stand in the way of the next try.
        if not folder.best.exists() and not folder.last.exists():
            for file in (folder.settings, folder.log, folder.ids, folder.identity):
                file.unlink(missing_ok=True)
            shutil.rmtree(folder.tensorboard, ignore_errors=True)
        raise


def resume(
    run: Path | str, *, model: str | type | None = None, config_files: Sequence[Path | str] = (), **options: Any
) -> Result:
    """Go on from a run's last finished epoch. On a CPU the result is that of a run which never stopped.

    Args:
        run: The run folder.
        model: The run's model, as in `train`, if it is your own and is not installed.
        config_files: YAML files of settings.
        **options: New values of `epochs`, `stopping_step` and `refit`, or of settings that name a place or a device.

    Returns:
        The figures that the run folder's `result.json` holds.

    Raises:
        InputError: Another setting, the data or the model's code has changed since the run began.
    """
    folder = RunFolder.existing(run)
    stored = reopening.stored_settings(folder, {"model": model, "use_gpu": False, "log_wandb": False}).resolved()
    config = reopening.stored_settings(folder, {"model": model, **options}, config_files)
    changed = [name for name, value in config.resolved().items() if name not in PLACES and value != stored.get(name)]
    for name in changed:
        if name not in _CHANGEABLE:
            raise InputError(f"{run} was started with {name}={stored.get(name)}. Leave it so, or start a new run.")
    with processes.joined():
        if processes.rank():
            return _follow(config, folder)
        with locked(folder.path):
            if folder.last.exists() or not folder.best.exists():
                return run_in(folder, config)
            if changed or not folder.result.exists():
                raise InputError(
                    f"{run} has no last.pt, so its training cannot go on. "
                    f"Train again from the start with --config_files={folder.settings}."
                )
            reopening.check_unchanged(folder, config, MultiModalDataset(config))
            return _left_finished(folder, config)


def _left_finished(folder: RunFolder, config: Settings) -> Result:
    """A run with nothing more to train keeps its result, and only learns where its dataset is now."""
    write_yaml(folder.settings, read_yaml(folder.settings) | {"data_path": config.resolved()["data_path"]})
    return folder.read_result()


def _follow(config: Settings, resumed: RunFolder | None = None) -> Result:
    """A process other than the first takes the same steps, quietly, in a scratch folder."""
    config["state"], config["show_progress"], config["log_wandb"] = "ERROR", False, False
    with tempfile.TemporaryDirectory() as scratch:
        for file in filter(Path.exists, (resumed.best, resumed.last, resumed.ids, resumed.result) if resumed else ()):
            shutil.copy(file, scratch)
        return run_in(RunFolder(Path(scratch)), config)


def run_in(
    folder: RunFolder,
    config: Settings,
    data: SharedData | None = None,
    *,
    test: bool = True,
    gives_up: Callable[[int, float], bool] | None = None,
) -> Result:
    """Start or go on with the run in `folder`, which the caller has locked.

    Without `test`, it ends after validation and leaves no result.json. `gives_up` goes to the trainer.
    """
    if processes.count() > 1 and not takes_our_batches(config, config.model_class):
        raise InputError("Only our own models, with uniform negatives, train under torchrun. Use one process.")
    with (
        logging_to(folder.log, config["state"]),
        usage.watching() as encoders,
        _own_wandb_run(),
        watching_memory() as cost,
    ):
        if not folder.settings.exists():
            write_yaml(folder.settings, config.resolved())
        init_seed(config["seed"], config["reproducibility"])
        dataset = (data or SharedData()).dataset(config)
        train_data, valid_data, test_data = loaders(config, dataset)
        parts = dataset.build()
        if config["cold_share"]:
            cold_targets(config, parts[0])  # refuses too small a share before any training
        if folder.last.exists():
            reopening.check_unchanged(folder, config, dataset)
        known = described(folder, config, dataset)

        started = usage.clock()
        trainer = build_trainer(config, train_data, folder)
        cost["setup_seconds"] = round(usage.clock() - started, 3)
        cost["parameters"] = sum(weight.numel() for weight in trainer.model.parameters() if weight.requires_grad)
        trainer.cost, trainer.gives_up = cost, gives_up
        if folder.last.exists():
            trainer.resume_checkpoint(folder.last)
            if trainer.best_epoch:
                checkpoint.load(folder.best)  # it will be tested, unless a later epoch beats it
            if trainer.finished and folder.result.exists() and config["refit"] == folder.refit.exists():
                return _left_finished(folder, config)
        folder.make_way()
        write_yaml(folder.settings, config.resolved())
        identity = Identity.of(config, dataset).with_encoders(encoders, config)
        identity.write(folder)
        folder.write_ids(dataset.user_ids, dataset.item_ids)

        _, valid = trainer.fit(train_data, valid_data, show_progress=config["show_progress"])
        known = replace(known, best_epoch=trainer.best_epoch, encoders=feature_sources(config, parts[0], encoders))
        result = replace(
            deepcopy(known),  # the test fills in its dictionaries
            valid=valid or trainer.evaluate(valid_data) or {},
            seconds=trainer.seconds,
            history=trainer.history,
            cut_off=trainer.cut_off,
            cost=dict(cost),
        )
        if test:
            _test(folder, trainer, parts, test_data, result)
            identity = identity.with_encoders(encoders, config)  # the test on cold items may have read more
            identity.write(folder)
            if config["refit"]:
                del trainer, train_data  # two models at once would double the peak of memory
                refit(folder, config, dataset, known, identity)
            folder.write_result(result)
        return result


@contextmanager
def _own_wandb_run() -> Iterator[None]:
    """RecBole starts a W&B run if none is open, and never ends it. The next run's curves would join it."""
    opened = getattr(sys.modules.get("wandb"), "run", None)
    try:
        yield
    finally:
        if opened is None and (started := getattr(sys.modules.get("wandb"), "run", None)):
            started.finish()


def _test(folder: RunFolder, trainer: TrainingLoop, parts: list[MultiModalDataset], data: Any, result: Result) -> None:
    config, model = trainer.config, trainer.model
    if not data:
        trainer.load_weights(checkpoint.load(folder.best, config["device"]))
    result.test.update(trainer.evaluate(data) or {})
    if result.test and isinstance(data, Ranking):
        folder.write_per_user(data.per_user(trainer.top_items, trainer.evaluator))
        for name, per_user in breakdown(trainer, data):
            folder.write_per_user(per_user, name)
            result.breakdown[name], result.breakdown_users[name] = means(per_user, config), len(per_user["user_id"])
    result.cold_users.update(valid=ColdUsers(model, parts[1]).counts(), test=ColdUsers(model, parts[2]).counts())
    scorer = write_snapshot(folder, config, model, parts)
    if not config["cold_share"]:
        return
    if isinstance(data, Ranking):
        result.chance["test"] = chance_recall(config, data.candidates)
    if scorer is None:
        logger.warning("%s has no way to score an item that it has not seen.", config["model"])
        return
    for name, cold in cold_tests(config, model, scorer, parts[0], parts[2]).items():
        folder.write_per_user(cold.per_user, name)
        result.cold[name], result.chance[name] = cold.means, cold.chance
