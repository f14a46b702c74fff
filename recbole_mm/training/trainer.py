"""The trainer of our own models."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy import sparse
from torch import Tensor
from tqdm import tqdm

from dataset_converters.errors import InputError
from recbole_mm.allocator import keep_freed_memory
from recbole_mm.blocks import processes
from recbole_mm.training import holding
from recbole_mm.training.batches import Batches, Windows, batches_for, takes_our_batches
from recbole_mm.training.loop import TrainingLoop
from recbole_mm.training.ranking import Ranking


class MultiModalTrainer(TrainingLoop):
    """RecBole's Trainer with vectorised batches and blocked ranking, for a `MultiModalRecommender`."""

    def train_step(self, batch: Interaction, scale: float = 1.0) -> Tensor:
        """Update the weights by `scale` times one batch's loss, and return the loss itself."""
        rows, weight = processes.share_of(len(batch))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.enable_amp):
            terms = self.model.calculate_loss(batch[rows].to(self.device))
            loss = weight * (functools.reduce(torch.add, terms) if isinstance(terms, tuple) else terms)
        self._update((scale * loss).backward)
        return loss.detach()

    def _update(self, backward: Callable[[], object]) -> None:
        self.optimizer.zero_grad()
        backward()
        processes.add_gradients(self.model.parameters())
        if self.clip_grad_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), **self.clip_grad_norm)
        self.optimizer.step()

    def _train_epoch(self, train_data: Any, epoch_idx: int, show_progress: bool = False) -> float:
        keep_freed_memory()
        self.model.train()
        processes.agree_on_randomness()
        decay = self.model.options.learning_rate_decay ** (epoch_idx / 50)
        for group in self.optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * decay
        total = torch.zeros((), device=self.device)
        for loss in self.model.auxiliary_losses():
            self._update((loss / processes.count()).backward)  # every process computes the whole of it
            total += 0 * loss.detach()  # not logged, but checked for being finite
        self.model.start_epoch()
        scales = [self._loss_scales(number) for number in range(len(train_data))]
        with holding.wide_layers(self.model, self.optimizer, sum(map(len, scales)), self._update) as count_step:
            batches = tqdm(train_data, f"epoch {epoch_idx + 1}", leave=False, delay=10, disable=not show_progress)
            for number, batch in enumerate(batches):
                for step, scale in enumerate(scales[number]):
                    loss = self.train_step(batch, scale)
                    count_step()
                    self.model.after_step()
                    if step == 0:
                        total += loss
        total = processes.summed(total)
        if not math.isfinite(total):
            raise InputError(f"The loss became {total.item()} in epoch {epoch_idx + 1}. Lower the learning rate.")
        return total.item()

    def _loss_scales(self, batch_number: int) -> tuple[float, ...]:
        """One for each step on this batch. Mirror Gradient (Zhong et al., WWW 2024) adds a step on the negated loss."""
        mirrored = self.config["mirror_gradient"] and batch_number % self.config["mirror_interval"] == 0
        return (1.0, -self.config["mirror_weight"]) if mirrored else (1.0,)

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        optimizer = super()._build_optimizer(**{"params": self.model.parameter_groups()} | kwargs)
        if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
            for group in optimizer.param_groups:
                group["fused"] = True
        self.model.attach_to(optimizer)
        return optimizer

    def _batches(self, train_data: Any) -> Any:
        if isinstance(train_data, Batches | Windows):
            return train_data
        if takes_our_batches(self.config, type(self.model)):
            return batches_for(self.config, type(self.model), train_data._dataset)
        return super()._batches(train_data)

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> Any:
        part = valid_data._dataset
        self._turn_to(part)
        if self.model.reads_histories:  # it is also asked about repeats
            self.model.before_validation(part.events.pairs(part.item_num))
        else:
            trained = sparse.diags(part.train_pairs.getnnz(axis=1).astype(bool).astype(np.float32))
            self.model.before_validation(sparse.csr_matrix(trained @ part.pairs()))
        return super()._valid_epoch(valid_data, show_progress)

    def _top_items(self, ranking: Ranking, k: int) -> Tensor:
        return ranking.lists(self._cold.scorer, k)
