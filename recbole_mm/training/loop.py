"""The loop that all models share: epochs, early stopping, evaluation, safe checkpoints and exact resuming."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.data.dataloader import FullSortEvalDataLoader
from recbole.trainer import Trainer
from torch import Tensor

from dataset_converters.errors import InputError
from recbole_mm.blocks.histories import HistoryReader
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.training import checkpoint, random_state
from recbole_mm.training.cold_users import ColdUsers
from recbole_mm.training.ranking import Ranking, hit_table
from recbole_mm.training.validation_loss import validation_loss

Metrics = dict[str, float]


class TrainingLoop(Trainer):
    """A subclass gives `_train_epoch` and `_top_items`."""

    best_valid_score: float
    best_valid_result: Metrics | None
    start_epoch: int
    cur_step: int
    saved_model_file: str
    item_tensor: Any
    _cold: ColdUsers  # of the part that is being evaluated

    def __init__(self, config: Any, model: Any) -> None:
        if not config["single_spec"]:
            raise InputError(
                "Leave out nproc and world_size, and start several processes with `torchrun -m recbole_mm train`."
            )
        super().__init__(config, model)
        self.logger = logging.getLogger(__name__)
        # RecBole's names resolve to one second, so quick trials would overwrite each other.
        self.saved_model_file = self.saved_model_file.removesuffix(".pth") + f"-{secrets.token_hex(3)}.pth"
        self.resume_file: Path | None = None  # if set, written after every epoch
        self.best_epoch = 0
        self.history: list[dict[str, float]] = []
        self.seconds: dict[str, list[float]] = {"epochs": [], "evaluations": []}
        self.cost: dict[str, float] = {}  # measured from outside, and kept here so that it outlives a stop
        self.gives_up: Callable[[int, float], bool] | None = None  # is given each validation's epoch and the best score
        self.gave_up = False
        self.top_items = torch.empty(0)  # of the latest full ranking
        self._rankings: dict[Any, Ranking] = {}
        self._random_state: dict[str, Any] | None = None

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Callable[[int, float], None] | None = None,
    ) -> tuple[float, Metrics | None]:
        """Train until `stopping_step` evaluations in a row bring no progress; return the best one."""
        self.eval_collector.data_collect(train_data)
        train_data = self._batches(train_data)
        if self._random_state:
            random_state.restore(self._random_state, train_data, self.device)
        if saved and not self.epochs:
            self._save_checkpoint(-1)
        while not self.finished:
            epoch = self.start_epoch
            with self._timing("epochs"):
                loss = self._train_epoch(train_data, epoch, show_progress=show_progress)
            self.train_loss_dict[epoch] = float(np.sum(loss or 0))
            self.history.append({"epoch": epoch + 1, "loss": self.train_loss_dict[epoch] / len(train_data)})
            self.start_epoch += 1
            improved = not valid_data or self.eval_step <= 0  # without validation, the latest epoch is kept
            if not improved and (self.start_epoch % self.eval_step == 0 or self.start_epoch == self.epochs):
                improved = self._validate(valid_data)
            if improved and saved:
                self._save_checkpoint(epoch)
            if self.resume_file:
                checkpoint.save(self._state(epoch) | self._resumable(train_data), self.resume_file)
            self._report(verbose, improved and saved)
            if callback_fn and self.valid_metric in self.history[-1]:
                callback_fn(epoch, self.history[-1][self.valid_metric])
        self.tensorboard.flush()
        return self.best_valid_score, self.best_valid_result

    def fit_for(self, epochs: int, train_data: Any) -> None:
        """Train without validation, and save only the last weights."""
        self.epochs, self.best_epoch, self.resume_file = epochs, epochs, None
        self.fit(train_data, saved=False, show_progress=self.config["show_progress"])
        checkpoint.save(self._state(epochs - 1), self.saved_model_file)

    @property
    def finished(self) -> bool:
        return self.start_epoch >= self.epochs or self.cur_step > self.stopping_step or self.gave_up

    @property
    def cut_off(self) -> bool:
        """Whether the cap on epochs, and not the validation, ended the training of a model that learns."""
        learns = any(entry["loss"] for entry in self.history)
        return learns and self.best_valid_result is not None and self.cur_step <= self.stopping_step

    def _batches(self, train_data: Any) -> Any:
        if self.config["train_neg_sample_args"]["dynamic"]:
            train_data.get_model(self.model)
        return train_data

    @contextmanager
    def _timing(self, kind: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[kind].append(round(time.perf_counter() - started, 4))

    def _validate(self, valid_data: Any) -> bool:
        with self._timing("evaluations"):
            score, result = self._valid_epoch(valid_data)
        self.history[-1] |= result
        improved = score > self.best_valid_score if self.valid_metric_bigger else score < self.best_valid_score
        progress = self._loss_fell(valid_data._dataset) if self.config["stop_on"] == "loss" else improved
        self.cur_step = 0 if progress else self.cur_step + 1
        if improved:
            self.best_valid_score, self.best_valid_result = score, result
        self.gave_up = bool(self.gives_up and self.gives_up(self.start_epoch, self.best_valid_score))
        return improved

    def _loss_fell(self, part: MultiModalDataset) -> bool:
        lowest = min(entry.get("valid_loss", np.inf) for entry in self.history)
        self.history[-1]["valid_loss"] = validation_loss(self.model, part)
        return self.history[-1]["valid_loss"] < lowest

    def _report(self, verbose: bool, improved: bool) -> None:
        entry = self.history[-1]
        for name in entry.keys() - {"epoch"}:
            self.tensorboard.add_scalar(name, entry[name], entry["epoch"])
        self.wandblogger.log_metrics({"loss": entry["loss"], "train_step": entry["epoch"]}, head="train")
        loss = f"{entry['loss']:.{self.config['loss_decimal_place']}f}"
        line = f"epoch {entry['epoch']:>3}  loss {loss}  {self.seconds['epochs'][-1]:.2f} s"
        if self.valid_metric in entry:
            metrics = {name: value for name, value in entry.items() if name not in ("epoch", "loss")}
            self.wandblogger.log_metrics(metrics | {"valid_step": entry["epoch"]}, head="valid")
            line += (
                f"  valid {self.valid_metric} {entry[self.valid_metric]:.4f}  {self.seconds['evaluations'][-1]:.2f} s"
            )
        if verbose:
            self.logger.info("%s%s", line, "  best" if improved else "")

    @torch.no_grad()
    def evaluate(
        self,
        eval_data: Any,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> Metrics | None:
        if not eval_data:
            return None
        if load_best_model:
            self.load_weights(checkpoint.load(model_file or self.saved_model_file, self.device))
        if isinstance(eval_data, FullSortEvalDataLoader) and isinstance(eval_data._dataset, MultiModalDataset):
            if eval_data not in self._rankings:
                self._rankings[eval_data] = Ranking(self.config, eval_data._dataset)
            eval_data = self._rankings[eval_data]
        self._turn_to(eval_data._dataset)
        if isinstance(eval_data, Ranking):
            result = self._rank(eval_data)
            self.wandblogger.log_eval_metrics(result)
        else:
            result = super().evaluate(eval_data, load_best_model=False)
        return {name: float(value) for name, value in result.items()}

    def _turn_to(self, part: MultiModalDataset) -> None:
        """Get ready to score the users of this part of the split."""
        if isinstance(self.model, HistoryReader):
            self.model.look_back_on(part.earlier_events)
        self._cold = ColdUsers(self.model.eval(), part)

    @torch.no_grad()
    def lists_for(self, ranking: Ranking) -> Tensor:
        """The best items of another ranking of the part that was evaluated last."""
        return self._top_items(ranking, max(self.config["topk"])).cpu()

    def _rank(self, ranking: Ranking) -> Metrics:
        self.tot_item_num, k = ranking.dataset.item_num, max(self.config["topk"])
        self.item_tensor = ranking.dataset.get_item_feature().to(self.device)
        collector = self.eval_collector
        if collector.register.need("rec.meanrank") or collector.register.need("rec.score"):
            for block in ranking:
                users, scores, *relevant = self._full_sort_batch_eval(block)
                collector.eval_batch_collect(scores, users, *relevant)
        self.top_items = self._top_items(ranking, k).cpu()
        collector.data_struct.set("rec.items", self.top_items)
        collector.data_struct.set("rec.topk", torch.from_numpy(hit_table(ranking.relevant, self.top_items)))
        return self.evaluator.evaluate(collector.get_data_struct())

    def _top_items(self, ranking: Ranking, k: int) -> Tensor:
        raise NotImplementedError

    def _full_sort_batch_eval(self, batched_data: Any) -> Any:
        users, scores, *relevant = super()._full_sort_batch_eval(batched_data)
        return users, self._cold.rescored(users[self.config["USER_ID_FIELD"]], scores), *relevant

    def _neg_sample_batch_eval(self, batched_data: Any) -> Any:
        pairs, scores, *relevant = super()._neg_sample_batch_eval(batched_data)
        if scores.dim() == 2:  # otherwise labels are predicted, and no list is made
            users = pairs[self.config["USER_ID_FIELD"]].cpu()
            scores = self._cold.rescored(users.new_zeros(len(scores)).index_put_((batched_data[1],), users), scores)
        return pairs, scores, *relevant

    def _state(self, epoch: int) -> dict[str, Any]:
        return {
            "config": self.config,
            "epoch": epoch,
            "state_dict": self.model.state_dict(),
            "other_parameter": self.model.other_parameter(),
            "start_epoch": self.start_epoch,
            "cur_step": self.cur_step,
            "best_epoch": self.best_epoch,
            "best_valid_score": self.best_valid_score,
            "best_valid_result": self.best_valid_result,
            "seconds": self.seconds,
            "history": self.history,
            "cost": dict(self.cost),
        }

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"optimizer": self.optimizer}

    def _resumable(self, train_data: Any = None) -> dict[str, Any]:
        states = {name: optimizer.state_dict() for name, optimizer in self._optimizers().items()}
        return states | {"random": random_state.capture(train_data, self.device)}

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        self.best_epoch = epoch + 1
        # Where there is a file to resume from, the best weights need not carry the optimiser too.
        state = self._state(epoch) | ({} if self.resume_file else self._resumable())
        checkpoint.save(state, kwargs.get("saved_model_file", self.saved_model_file))

    def resume_checkpoint(self, resume_file: Path | str) -> None:
        state = checkpoint.load(resume_file, self.device)
        if not self.resume_file:
            self.saved_model_file = str(resume_file)
        self.load_weights(state)
        for name, optimizer in self._optimizers().items():
            if name in state:
                optimizer.load_state_dict(state[name])
        self._random_state = state.get("random")
        self.start_epoch, self.cur_step, self.best_epoch = state["start_epoch"], state["cur_step"], state["best_epoch"]
        self.best_valid_score, self.best_valid_result = state["best_valid_score"], state["best_valid_result"]
        self.seconds, self.history = state["seconds"], state["history"]
        self.cost |= {name: max(value, self.cost.get(name, 0)) for name, value in state.get("cost", {}).items()}
        self.logger.info("Resuming after epoch %d.", self.start_epoch)

    def load_weights(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["state_dict"])
        self.model.load_other_parameter(state["other_parameter"])
