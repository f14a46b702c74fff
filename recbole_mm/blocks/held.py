"""Computes the costly layers next to wide, frozen features once for several training steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Held(nn.Module):
    """Within `holding`, keeps what `compute` gave, and gathers its gradient, until the next release.

    No weight behind it may have another use. Then none changes meanwhile, and the outputs stay exact.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pending: list[Held] | None = None
        self.outputs: Sequence[Tensor] = ()
        self.copies: list[Tensor] = []

    def forward(self, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        if self.pending is None:
            return compute()
        if not self.copies:
            self.outputs = compute()
            self.copies = [output.detach().requires_grad_(output.requires_grad) for output in self.outputs]
            self.pending.append(self)
        return self.copies

    def release(self) -> None:
        used = [number for number, copy in enumerate(self.copies) if copy.grad is not None]
        gradients = [copy.grad for copy in self.copies if copy.grad is not None]
        torch.autograd.backward([self.outputs[number] for number in used], gradients)
        self.outputs, self.copies = (), []


@contextmanager
def holding(model: nn.Module | None) -> Iterator[Callable[[], None]]:
    """Gives the function that hands the gathered gradients on to the weights."""
    holds = [module for module in (model.modules() if model is not None else ()) if isinstance(module, Held)]
    pending: list[Held] = []

    def release() -> None:
        while pending:
            pending.pop().release()  # the latest first, as it may be built on an earlier one

    for hold in holds:
        hold.pending = pending
    try:
        yield release
    finally:
        for hold in holds:
            hold.pending, hold.outputs, hold.copies = None, (), []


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
