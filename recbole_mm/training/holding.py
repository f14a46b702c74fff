"""On a CPU, updates the costly layers next to wide, frozen features once for several training steps."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from torch import nn

from recbole_mm.blocks.held import Held, Pending
from recbole_mm.blocks.layers import FeatureMap

WIDE = 1024

Update = Callable[[Callable[[], None]], None]


@contextmanager
def wide_layers(
    model: Any, optimizer: torch.optim.Optimizer, steps: int, update: Update
) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each of an epoch's `steps`. When the held layers are due, it runs `update`."""
    interval = min(model.config["wide_map_interval"] or 1, steps // 2)
    if interval < 2 or not _pays(model):
        yield lambda: None
        return
    counter = count(1)

    def count_step() -> None:
        step = next(counter)
        if step % interval == 0 or step == steps:
            with standing_for(optimizer, (step - 1) % interval + 1, interval):
                update(release)

    with holding(model) as release:
        yield count_step


def _pays(model: nn.Module) -> bool:
    """On a GPU the product is nearly free, and holding would only change the optimisation."""
    frozen = (part.features for part in model.modules() if isinstance(part, FeatureMap) and part.held is not None)
    return any(features.is_cpu and features.shape[1] >= WIDE for features in frozen)


@contextmanager
def holding(model: nn.Module) -> Iterator[Callable[[], None]]:
    """Gives the function that hands the gathered gradients on to the weights."""
    holds = [module for module in model.modules() if isinstance(module, Held)]
    pending: dict[Hashable, Pending] = {}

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
