"""Shares work among the processes that `torchrun` started. With one process, each function does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")
_PATIENCE = timedelta(days=2)  # the others wait while the first downloads a dataset; torchrun ends them if it dies


def launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


@contextmanager
def joined() -> Iterator[None]:
    if not launched() or count() > 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def first_on_each_machine() -> Iterator[None]:
    """The others wait, and then find what the first has downloaded or made."""
    follows = count() > 1 and os.environ.get("LOCAL_RANK", "0") != "0"
    if follows:
        gathered(None)
    yield
    if not follows:
        gathered(None)


def gathered(value: Value) -> list[Value]:
    """Every process's value, by rank."""
    values: list[Any] = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def agree_on_randomness() -> None:
    """Shares of a batch draw different amounts of random numbers, and the next epoch's batches must be the same."""
    if count() > 1:
        torch.set_rng_state(torch.from_numpy(gathered(torch.get_rng_state().numpy())[0]))


def share_of(size: int) -> tuple[slice, float]:
    """This process's rows of a batch, and the weight of their mean."""
    if size < 2 * count():
        return slice(None), 1 / count()
    return slice(rank(), None, count()), len(range(rank(), size, count())) / size


def add_gradients(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters if count() > 1 else ():
        if parameter.grad is not None:
            distributed.all_reduce(parameter.grad)


def summed(tensor: Tensor) -> Tensor:
    """The sum over the processes, with gradient."""
    return _Sum.apply(tensor) if count() > 1 else tensor


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(ctx, gradient)
