"""One run, from settings to `result.json`."""

import logging
import platform
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from recbole.data import data_preparation
from recbole.utils import init_seed

import recbole_mm
from dataset_converters.errors import InputError
from dataset_converters.files import read_yaml, write_yaml
from recbole_mm.blocks import processes
from recbole_mm.data.content import ReadyVectors
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.defaults import SYNTHETIC, source_of
from recbole_mm.features import usage
from recbole_mm.ownership import locked
from recbole_mm.registry import is_multi_modal
from recbole_mm.runs.folder import Result, RunFolder
from recbole_mm.settings import Settings
from recbole_mm.stock_sequential import is_sequential
from recbole_mm.training import checkpoint, reopening, sequential
from recbole_mm.training.batches import batches_for, has_plain_negatives
from recbole_mm.training.breakdown import breakdown
from recbole_mm.training.cold import chance_recall, cold_targets, cold_tests
from recbole_mm.training.cold_users import ColdUsers
from recbole_mm.training.identity import PLACES, Identity
from recbole_mm.training.logs import curves_to, logging_to
from recbole_mm.training.loop import TrainingLoop
from recbole_mm.training.ranking import Ranking, means
from recbole_mm.training.shared import SharedData
from recbole_mm.training.snapshot import write_snapshot
from recbole_mm.training.stock_trainer import StockTrainer
from recbole_mm.training.trainer import MultiModalTrainer

logger = logging.getLogger(__name__)

_BUDGET = ("epochs", "stopping_step")


def train(
    model: str | None = None,
    dataset: Path | str | None = None,
    *,
    config_files: Sequence[Path | str] = (),
    output_dir: Path | str | None = None,
    **options: Any,
) -> Result:
    """Train a model, choose its best epoch on validation, and test it.

    Args:
        model: One of `recbole-mm models`, a registered model, or one of RecBole's. The default is UGT.
        dataset: A dataset's name or the path of its folder. The default is the synthetic `demo`.
        config_files: YAML files of settings. A later one overrides an earlier one.
        output_dir: The run folder, which must be new or empty. The default is a new folder under `runs`.
        **options: Settings, which override those of the files.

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


def resume(run: Path | str, *, config_files: Sequence[Path | str] = (), **options: Any) -> Result:
    """Go on from a run's last finished epoch. On a CPU the result is that of a run which never stopped.

    Args:
        run: The run folder.
        config_files: YAML files of settings.
        **options: New values of `epochs` and `stopping_step`, or of settings that name a place or a device.

    Returns:
        The figures that the run folder's `result.json` holds.

    Raises:
        InputError: Another setting, the data or the model's code has changed since the run began.
    """
    folder = RunFolder.existing(run)
    stored = reopening.stored_settings(folder, {"use_gpu": False, "log_wandb": False}).resolved()
    config = reopening.stored_settings(folder, options, config_files)
    changed = [name for name, value in config.resolved().items() if name not in PLACES and value != stored.get(name)]
    for name in changed:
        if name not in _BUDGET:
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


def run_in(folder: RunFolder, config: Settings, data: SharedData | None = None, *, test: bool = True) -> Result:
    """Start or go on with the run in `folder`, which the caller has locked.

    Without `test`, it ends after validation and leaves no result.json.
    """
    if processes.count() > 1 and not (is_multi_modal(config.model_class) and has_plain_negatives(config)):
        raise InputError("Only our own models, with uniform negatives, train under torchrun. Use one process.")
    with logging_to(folder.log, config["state"]), usage.watching() as encoders, _own_wandb_run():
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
        described = _described(folder, config, dataset)

        init_seed(config["seed"], config["reproducibility"])
        build = sequential.build if is_sequential(config.model_class) else config.model_class
        model = build(config, train_data._dataset).to(config["device"])
        trainer = _trainer(config, model, folder)
        if folder.last.exists():
            trainer.resume_checkpoint(folder.last)
            if trainer.best_epoch:
                checkpoint.load(folder.best)  # it will be tested, unless a later epoch beats it
            if trainer.finished and folder.result.exists():
                return _left_finished(folder, config)
        folder.make_way()
        write_yaml(folder.settings, config.resolved())
        identity = Identity.of(config, dataset).with_encoders(encoders, config)
        identity.write(folder)
        folder.write_ids(dataset.user_ids, dataset.item_ids)

        _, valid = trainer.fit(train_data, valid_data, show_progress=config["show_progress"])
        result = replace(
            described,
            best_epoch=trainer.best_epoch,
            valid=valid or trainer.evaluate(valid_data) or {},
            seconds=trainer.seconds,
            history=trainer.history,
            cut_off=trainer.cut_off,
            encoders=_feature_sources(config, parts[0], encoders),
        )
        if test:
            _test(folder, trainer, parts, test_data, result)
            identity.with_encoders(encoders, config).write(folder)  # the test on cold items may have read more
            folder.write_result(result)
        return result


def _described(folder: RunFolder, config: Settings, dataset: MultiModalDataset) -> Result:
    """All of the result that is known before training. It also says so in the log."""
    counts = {"users": dataset.user_num - 1, "items": dataset.item_num - 1, "interactions": dataset.inter_num}
    source = source_of(Path(config["data_path"]))
    sizes = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    synthetic = " (synthetic)" * source.startswith(SYNTHETIC)
    logger.info("%s on %s%s: %s.", config["model"], config["dataset"], synthetic, sizes)
    encodes_new_items = is_multi_modal(config.model_class) and config.model_class.encodes_new_items
    return Result(
        folder.path,
        config["model"],
        config["dataset"],
        config["seed"],
        counts,
        best_epoch=0,
        valid={},
        test={},
        seconds={},
        history=[],
        versions={"recbole-mm": recbole_mm.__version__} | {name: version(name) for name in ("recbole", "torch")},
        hardware=_hardware(config["device"]),
        source=source,
        cold_by_neighbours=bool(config["cold_share"]) and not encodes_new_items,
    )


def _feature_sources(config: Settings, dataset: MultiModalDataset, read: Collection[str]) -> dict[str, str]:
    sources = {}
    for name, content in dataset.content.items() if is_multi_modal(config.model_class) else ():
        options = ("pretrained_file", "text_encoder" if name == "text" else "image_encoder")
        if isinstance(content, ReadyVectors):
            sources[name] = str(config["vector_files"][name])
        elif option := next((option for option in options if option in read), None):
            sources[name] = str(config[option])
    return sources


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


def _hardware(device: torch.device) -> str:
    processor = (
        f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
    )
    return torch.cuda.get_device_name(device) if device.type == "cuda" else processor


def loaders(config: Settings, dataset: MultiModalDataset) -> tuple[Any, Any, Any]:
    """Training, validation and test data. RecBole's own loaders, slow to build, are made only where needed."""
    full = [mode == "full" for mode in config["eval_args"]["mode"].values()]
    if is_multi_modal(config.model_class) and has_plain_negatives(config) and all(full):
        train_part, *held_out = dataset.build()
        batches = batches_for(config, config.model_class, train_part)
        return batches, *(Ranking(config, part) for part in held_out)  # type: ignore[return-value]
    train_data, valid_data, test_data = data_preparation(config, dataset)
    if is_sequential(config.model_class):
        train_data, valid_data, test_data = sequential.loaders(config, train_data, valid_data, test_data)
    return (
        train_data,
        Ranking(config, valid_data._dataset) if full[0] else valid_data,
        Ranking(config, test_data._dataset) if full[1] else test_data,
    )


def _trainer(config: Settings, model: Any, folder: RunFolder) -> TrainingLoop:
    config["checkpoint_dir"] = str(folder.path)
    stock = sequential.SequentialTrainer if is_sequential(model) else StockTrainer
    with curves_to(folder.tensorboard):
        trainer = (MultiModalTrainer if is_multi_modal(type(model)) else stock)(config, model)
    trainer.saved_model_file, trainer.resume_file = str(folder.best), folder.last
    return trainer
