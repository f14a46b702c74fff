"""Runs RecBole's own models in our loop. Each epoch is left to the trainer that RecBole has for the model."""

from typing import Any

import torch
from recbole.trainer import NCLTrainer, PretrainTrainer
from recbole.utils import get_trainer
from torch import Tensor

from recbole_mm.registry import stock_name
from recbole_mm.training.loop import Metrics, TrainingLoop
from recbole_mm.training.ranking import Ranking


class StockTrainer(TrainingLoop):
    def __init__(self, config: Any, model: Any) -> None:
        self.stock = get_trainer(config["MODEL_TYPE"], stock_name(type(model)))(config, model)
        super().__init__(config, model)
        self.epochs = self.stock.epochs  # one, for a model that is solved in closed form

    def fit(self, train_data: Any, *args: Any, **kwargs: Any) -> tuple[float, Metrics | None]:
        if not isinstance(self.stock, PretrainTrainer) or self.model.train_stage == "finetune":
            return super().fit(train_data, *args, **kwargs)
        self.eval_collector.data_collect(train_data)
        self.stock.fit(train_data)  # a pre-training stage has no validation, and saves files for the next stage
        self._save_checkpoint(self.stock.pretrain_epochs - 1)
        return self.best_valid_score, None

    def _train_epoch(self, train_data: Any, epoch_idx: int, show_progress: bool = False) -> Any:
        # NCL's trainer clusters in its own loop. The clusters are in no checkpoint.
        if isinstance(self.stock, NCLTrainer) and (
            epoch_idx % self.stock.num_m_step == 0 or self.model.user_centroids is None
        ):
            self.model.e_step()
        return self.stock._train_epoch(train_data, epoch_idx)

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        return self.stock.optimizer

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """RecVAE's trainer has two more."""
        more = {name: value for name, value in vars(self.stock).items() if name.startswith("optimizer_")}
        return super()._optimizers() | more

    def _top_items(self, ranking: Ranking, k: int) -> Tensor:
        """By RecBole's own calls, so that the ties of a model such as Pop fall as they do there."""
        return torch.cat([self._full_sort_batch_eval(block)[1].topk(k).indices for block in ranking])
