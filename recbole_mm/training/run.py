"""One run, from settings to `result.json`."""

import logging
import platform
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from recbole.data import data_preparation
from recbole.utils import get_trainer, init_seed

from dataset_converters.errors import InputError
from dataset_converters.files import write_yaml
from recbole_mm import __version__
from recbole_mm.blocks import processes
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.defaults import SYNTHETIC, source_of
from recbole_mm.plugin.registration import tensorboard_in
from recbole_mm.registry import is_multi_modal
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint
from recbole_mm.training.batches import Batches, has_plain_negatives
from recbole_mm.training.cold import chance_recall, cold_tests
from recbole_mm.training.ranking import Ranking
from recbole_mm.training.run_folder import Result, RunFolder
from recbole_mm.training.shared import SharedData
from recbole_mm.training.snapshot import write_snapshot
from recbole_mm.training.trainer import MultiModalTrainer

logger = logging.getLogger(__name__)

# Settings that say where things are and what is shown, and change no result.
PLACES = ("data_path", "cache_dir", "use_gpu", "gpu_id", "show_progress", "state")
_MAY_CHANGE = ("epochs", "stopping_step", *PLACES)


def train(
    model: str | None = None,
    dataset: Path | str | None = None,
    *,
    config_files: Sequence[Path | str] = (),
    output_dir: Path | str | None = None,
    **options: Any,
) -> Result:
    """Train `model` (UGT) on `dataset` (demo), choose the best epoch on validation, and test it."""
    with processes.joined():
        with processes.first_on_each_machine():
            config = Settings(model, dataset, config_files, options)
        if processes.rank():
            return _follow(config)
        return _start(RunFolder.new(output_dir, config["model"], config["dataset"]), config)


def _start(folder: RunFolder, config: Settings) -> Result:
    made = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    try:
        return run_in(folder, config)
    except (InputError, OSError):
        # A run that was refused before it saved anything must not stand in the way of the next try.
        if folder.path.is_dir() and not folder.best.exists() and not folder.last.exists():
            for file in (folder.settings, folder.log, folder.ids):
                file.unlink(missing_ok=True)
            shutil.rmtree(folder.tensorboard, ignore_errors=True)
            with suppress(OSError):
                for path in made:
                    path.rmdir()
        raise


def resume(run: Path | str, *, config_files: Sequence[Path | str] = (), **options: Any) -> Result:
    """Go on from the last finished epoch. On a CPU the result is that of a run which never stopped."""
    folder = RunFolder.existing(run)
    stored = Settings(config_files=[folder.settings]).resolved()
    model, dataset = options.pop("model", None), options.pop("dataset", None)
    config = Settings(model, dataset, [folder.settings, *config_files], options)
    for name, value in config.resolved().items():
        if name not in _MAY_CHANGE and value != stored.get(name):
            raise InputError(f"{run} was started with {name}={stored.get(name)}. Leave it so, or start a new run.")
    with processes.joined():
        return _follow(config, folder) if processes.rank() else run_in(folder, config)


def _follow(config: Settings, resumed: RunFolder | None = None) -> Result:
    """A process other than the first takes the same steps, quietly, in a scratch folder."""
    config["state"], config["show_progress"] = "ERROR", False
    with tempfile.TemporaryDirectory() as scratch:
        for file in filter(Path.exists, (resumed.best, resumed.last, resumed.ids) if resumed else ()):
            shutil.copy(file, scratch)
        return run_in(RunFolder(Path(scratch)), config)


def run_in(folder: RunFolder, config: Settings, data: SharedData | None = None, *, test: bool = True) -> Result:
    """Start or go on with the run in `folder`. Without `test`, it ends after validation and leaves no result.json."""
    if processes.count() > 1 and not (is_multi_modal(config.model_class) and has_plain_negatives(config)):
        raise InputError("Only our own models, with uniform negatives, train under torchrun. Use one process.")
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.logging(config["state"]):
        if not folder.settings.exists():
            write_yaml(folder.settings, config.resolved())
        init_seed(config["seed"], config["reproducibility"])
        dataset = (data or SharedData()).dataset(config)
        counts = {"users": dataset.user_num - 1, "items": dataset.item_num - 1, "interactions": dataset.inter_num}
        train_data, valid_data, test_data = loaders(config, dataset)
        source = source_of(Path(config["data_path"]))
        synthetic = " (synthetic)" if source.startswith(SYNTHETIC) else ""
        sizes = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        logger.info("%s on %s%s: %s.", config["model"], config["dataset"], synthetic, sizes)

        init_seed(config["seed"], config["reproducibility"])
        model = config.model_class(config, train_data._dataset).to(config["device"])
        trainer = _trainer(config, model, folder)
        ids = dataset.user_ids, dataset.item_ids
        if folder.last.exists():
            folder.check_ids(*ids)
            trainer.resume_checkpoint(folder.last)
        folder.discard_stale()
        write_yaml(folder.settings, config.resolved())
        folder.write_ids(*ids)
        try:
            _, valid = trainer.fit(train_data, valid_data, show_progress=config["show_progress"])
        finally:
            trainer.tensorboard.close()
        result = Result(
            folder.path,
            config["model"],
            config["dataset"],
            config["seed"],
            counts,
            trainer.best_epoch,
            valid or trainer.evaluate(valid_data) or {},
            {},
            trainer.seconds,
            trainer.history,
            {"recbole-mm": __version__} | {name: version(name) for name in ("recbole", "torch")},
            _hardware(config["device"]),
            source,
        )
        if test:
            _test(folder, trainer, dataset.build(), test_data, result)
            folder.write_result(result)
        return result


def _test(
    folder: RunFolder, trainer: MultiModalTrainer, parts: list[MultiModalDataset], data: Any, result: Result
) -> None:
    config, model = trainer.config, trainer.model
    if not data:
        trainer.load_weights(checkpoint.load(folder.best, config["device"]))
    result.test.update(trainer.evaluate(data) or {})
    if result.test and isinstance(data, Ranking):
        folder.write_per_user(data.per_user(trainer.top_items, trainer.evaluator))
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


def add_snapshot(folder: RunFolder, options: dict[str, Any]) -> None:
    """Make a run that was stopped, or stored without its vectors, ready to recommend."""
    config = Settings(config_files=[folder.settings], options=options, makes_data=False)
    if not folder.best.exists():
        raise InputError(f"{folder.path} holds no weights yet. Go on with `recbole-mm train --resume={folder.path}`.")
    dataset = MultiModalDataset(config)
    folder.check_ids(dataset.user_ids, dataset.item_ids)
    parts, state = dataset.build(), checkpoint.load(folder.best, config["device"])
    init_seed(config["seed"], config["reproducibility"])
    model = config.model_class(config, parts[0]).to(config["device"])
    model.load_state_dict(state["state_dict"])
    model.load_other_parameter(state["other_parameter"])
    write_snapshot(folder, config, model, parts)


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
        return Batches(config, train_part), *(Ranking(config, part) for part in held_out)  # type: ignore[return-value]
    train_data, valid_data, test_data = data_preparation(config, dataset)
    return (
        train_data,
        Ranking(config, valid_data._dataset) if full[0] else valid_data,
        Ranking(config, test_data._dataset) if full[1] else test_data,
    )


def _trainer(config: Settings, model: Any, folder: RunFolder) -> MultiModalTrainer:
    own = get_trainer(config["MODEL_TYPE"], config["model"])
    # A stock model's own trainer stays in charge, and reaches ours where it would reach RecBole's.
    bases = (MultiModalTrainer,) if issubclass(MultiModalTrainer, own) else (own, MultiModalTrainer)
    config["checkpoint_dir"] = str(folder.path)
    with tensorboard_in(folder.tensorboard):
        trainer = type(own.__name__, tuple(dict.fromkeys(bases)), {})(config, model)
    trainer.saved_model_file, trainer.resume_file = str(folder.best), folder.last
    return trainer
