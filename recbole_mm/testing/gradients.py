"""Watches which gradients reach an optimiser while a model trains, whatever trainer runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook as on_submodule
from torch.nn.modules.module import register_module_parameter_registration_hook as on_parameter
from torch.optim.optimizer import register_optimizer_step_pre_hook as before_step


class GradientLog:
    """The first model of a class that is built within `watching`, and what the optimisers saw of its gradients."""

    model: Any = None

    def __init__(self, model_class: type) -> None:
        self._model_class = model_class
        self._non_zero: set[Tensor] = set()
        self._non_finite: set[Tensor] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Hooks into torch, since a wrapper around a method would count as a change to the model's code."""
        with on_submodule(self._note_model), on_parameter(self._note_model), before_step(self._note_gradients):
            yield

    def dead(self) -> list[str]:
        """The names of the trainable parameters that no optimiser stepped with a non-zero gradient."""
        weights = self.model.named_parameters()
        return [name for name, weight in weights if weight.requires_grad and weight not in self._non_zero]

    def non_finite(self) -> list[str]:
        """The names of the parameters whose gradient held an infinity or a NaN in some step."""
        return [name for name, weight in self.model.named_parameters() if weight in self._non_finite]

    def _note_model(self, module: nn.Module, *_: object) -> None:
        if self.model is None and type(module) is self._model_class:
            self.model = module

    def _note_gradients(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            if weight.grad is not None:
                size = weight.grad.abs().sum()
                if size != 0:
                    self._non_zero.add(weight)
                if not size.isfinite():
                    self._non_finite.add(weight)
