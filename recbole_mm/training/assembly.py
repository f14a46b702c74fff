"""Makes the loaders, the model and the trainer that a run's settings ask for."""

from typing import Any

from recbole.data import data_preparation
from recbole.utils import init_seed

from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.registry import is_multi_modal
from recbole_mm.runs.folder import RunFolder
from recbole_mm.settings import Settings
from recbole_mm.stock_sequential import is_sequential
from recbole_mm.training import sequential
from recbole_mm.training.batches import batches_for, takes_our_batches
from recbole_mm.training.logs import curves_to
from recbole_mm.training.loop import TrainingLoop
from recbole_mm.training.ranking import Ranking
from recbole_mm.training.stock_trainer import StockTrainer
from recbole_mm.training.trainer import MultiModalTrainer


def loaders(config: Settings, dataset: MultiModalDataset) -> tuple[Any, Any, Any]:
    """Training, validation and test data. RecBole's own loaders, slow to build, are made only where needed."""
    full = [mode == "full" for mode in config["eval_args"]["mode"].values()]
    if takes_our_batches(config, config.model_class) and all(full):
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


def build_trainer(config: Settings, train_data: Any, folder: RunFolder) -> TrainingLoop:
    """With a newly initialised model."""
    init_seed(config["seed"], config["reproducibility"])
    build = sequential.build if is_sequential(config.model_class) else config.model_class
    model = build(config, train_data._dataset).to(config["device"])
    config["checkpoint_dir"] = str(folder.path)
    stock = sequential.SequentialTrainer if is_sequential(model) else StockTrainer
    with curves_to(folder.tensorboard):
        trainer = (MultiModalTrainer if is_multi_modal(type(model)) else stock)(config, model)
    trainer.saved_model_file, trainer.resume_file = str(folder.best), folder.last
    return trainer
