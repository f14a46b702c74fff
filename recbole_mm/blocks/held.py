"""Marks layers that read only frozen features, so that the trainer may compute them once for several steps."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn


class Pending(NamedTuple):
    outputs: Sequence[Tensor]
    copies: list[Tensor]
    parts: list[Any]  # kept alive, or another object could take the id of one


class Held(nn.Module):
    """Calls `compute`. While the trainer holds it, it keeps each result and gathers its gradient instead.

    No weight behind it may have another use. Then none changes meanwhile, and the outputs stay exact.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pending: dict[Hashable, Pending] | None = None

    def forward(self, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        if self.pending is None:
            return compute()
        parts = _parts(compute)
        key = self, *(part if isinstance(part, int | float | str) else (id(part),) for part in parts)
        if key not in self.pending:
            outputs = compute()
            copies = [output.detach().requires_grad_(output.requires_grad) for output in outputs]
            self.pending[key] = Pending(outputs, copies, parts)
        return self.pending[key].copies


def _parts(function: Any) -> list[Any]:
    """What tells functions apart, since a lambda is a new object at each step: its code, and what it has captured."""
    if isinstance(function, partial):
        return [*_parts(function.func), *function.args, *function.keywords, *function.keywords.values()]
    if isinstance(function, FunctionType):
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        return [function.__code__, *defaults, *(cell.cell_contents for cell in function.__closure__ or ())]
    return [function.__func__, function.__self__] if hasattr(function, "__func__") else [function]
