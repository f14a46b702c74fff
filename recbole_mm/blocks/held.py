"""Computes the costly layers next to wide, frozen features once for several training steps."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class _Result(NamedTuple):
    outputs: Sequence[Tensor]
    copies: list[Tensor]
    parts: list[Any]  # kept alive, or another object could take the id of one


class Held(nn.Module):
    """Within `holding`, keeps what each `compute` gave, and gathers its gradient, until the next release.

    No weight behind it may have another use. Then none changes meanwhile, and the outputs stay exact.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pending: dict[Hashable, _Result] | None = None

    def forward(self, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        if self.pending is None:
            return compute()
        parts = _parts(compute)
        key = self, *(part if isinstance(part, int | float | str) else (id(part),) for part in parts)
        if key not in self.pending:
            outputs = compute()
            copies = [output.detach().requires_grad_(output.requires_grad) for output in outputs]
            self.pending[key] = _Result(outputs, copies, parts)
        return self.pending[key].copies


def _parts(function: Any) -> list[Any]:
    """What tells functions apart, since a lambda is a new object at each step: its code, and what it has captured."""
    if isinstance(function, partial):
        return [*_parts(function.func), *function.args, *function.keywords, *function.keywords.values()]
    if isinstance(function, FunctionType):
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        return [function.__code__, *defaults, *(cell.cell_contents for cell in function.__closure__ or ())]
    return [function.__func__, function.__self__] if hasattr(function, "__func__") else [function]


@contextmanager
def holding(model: nn.Module | None) -> Iterator[Callable[[], None]]:
    """Gives the function that hands the gathered gradients on to the weights."""
    holds = [module for module in (model.modules() if model is not None else ()) if isinstance(module, Held)]
    pending: dict[Hashable, _Result] = {}

    def release() -> None:
        while pending:
            outputs, copies, _ = pending.popitem()[1]  # the latest first, as it may be built on an earlier one
            used = [output for output, copy in zip(outputs, copies, strict=True) if copy.grad is not None]
            torch.autograd.backward(used, [copy.grad for copy in copies if copy.grad is not None])

    for hold in holds:
        hold.pending = pending
    try:
        yield release
    finally:
        for hold in holds:
            hold.pending = None


@contextmanager
def standing_for(optimizer: torch.optim.Optimizer, steps: int, usual_steps: int) -> Iterator[None]:
    """Lets one step on the sum of several steps' gradients go as far as they would have.

    For Adam this is the square-root scaling rule (Malladi et al., NeurIPS 2022).
    """
    before = [dict(group) for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        if "betas" in group:
            group["betas"] = tuple(beta**usual_steps for beta in group["betas"])
        if not isinstance(optimizer, torch.optim.SGD | torch.optim.Adagrad):
            group["lr"] *= steps**0.5
        group["weight_decay"] = group.get("weight_decay", 0) * steps ** (
            0.5 if type(optimizer) is torch.optim.AdamW else 1
        )
    try:
        yield
    finally:
        for group, stored in zip(optimizer.param_groups, before, strict=True):
            group.update(stored)
