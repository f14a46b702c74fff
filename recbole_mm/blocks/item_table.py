"""Makes it affordable to train an encoder whose output for every item is read at every step."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dataset_converters.errors import InputError
from recbole_mm.blocks import processes

MIN_SLICE = 32
_ACTIVATIONS_A_CHUNK = 3_000_000  # token numbers times layers; autograd keeps some twenty times as many


def chunk_size(activations: int, device: torch.device) -> int:
    """How many items to encode at once."""
    return max(_ACTIVATIONS_A_CHUNK * (64 if device.type == "cuda" else 1) // activations, 1)


def check_unchanged(module: nn.Module, stored: Mapping[str, object]) -> None:
    for name, value in stored.items():
        if value != getattr(module, name):
            raise InputError(f"The item content has changed since training (its {name}). Restore it, or train again.")


class ItemTable(nn.Module):
    """`encoder(items)` for the whole catalogue, with the memory of one chunk of items.

    With one slice, every call encodes all items and the gradient is exact. With more, a call encodes one
    slice and reads the rest from the table; the gradient of a row adds up until its slice's turn.
    """

    table: Tensor
    pending_gradient: Tensor

    def __init__(self, encoder: nn.Module, shape: tuple[int, ...], *, slices: int, chunk_size: int) -> None:
        super().__init__()
        self.encoder, self.slices, self.chunk_size = encoder, max(min(slices, shape[0] // MIN_SLICE), 1), chunk_size
        self.steps = 0
        self.register_buffer("table", torch.zeros(shape))
        self.register_buffer("pending_gradient", torch.zeros(shape))

    def forward(self) -> Tensor:
        if not self.training:
            return self.refresh()
        if self.steps == 0 and self.slices > 1:
            self.refresh()
        self.steps += 1
        items = self.fresh_items()
        return _Splice.apply(self._encode(items), items, self.table, self.pending_gradient)

    def fresh_items(self) -> Tensor:
        """The latest call's slice. It is strided, because neighbouring item numbers are alike in popularity."""
        return torch.arange((self.steps - 1) % self.slices, len(self.table), self.slices, device=self.table.device)

    def stable_rate(self, rate: float, pace: float) -> float:
        """Rows are up to a round of slices old, so an encoder that moves over `pace` a round oscillates."""
        return rate if self.slices == 1 else min(rate, pace / self.slices)

    @torch.no_grad()
    def refresh(self) -> Tensor:
        fresh = self._encode(torch.arange(len(self.table), device=self.table.device))
        self.table.copy_(fresh)
        return fresh

    def _encode(self, items: Tensor) -> Tensor:
        if processes.count() == 1:
            return self.encode(items)
        # Each process encodes some, and the sum hands each the others' rows.
        rows, weight = processes.share_of(len(items))
        encoded = self.table.new_zeros(len(items), *self.table.shape[1:])
        encoded[rows] = self.encode(items[rows]) * (weight if rows == slice(None) else 1)
        return processes.summed(encoded)

    def encode(self, items: Tensor) -> Tensor:
        """These items alone, in this process, with an exact gradient. The table stays as it is."""
        chunks = items.split(self.chunk_size)
        if not torch.is_grad_enabled():
            encoded = self.table.new_empty(len(items), *self.table.shape[1:])
            for chunk, rows in zip(chunks, encoded.split(self.chunk_size), strict=True):
                rows.copy_(self.encoder(chunk))
            return encoded
        if len(chunks) == 1:
            return self.encoder(items).to(self.table.dtype)
        # Encoded now without a graph, and replayed one chunk at a time in the backward pass.
        return torch.cat([checkpoint(self.encoder, chunk, use_reentrant=False) for chunk in chunks]).to(
            self.table.dtype
        )

    def get_extra_state(self) -> int:
        return self.steps

    def set_extra_state(self, state: int) -> None:
        self.steps = state


class _Splice(torch.autograd.Function):
    """Writes fresh rows into the table, and hands them the gradient that has added up since their last turn."""

    @staticmethod
    def forward(ctx: Any, fresh: Tensor, items: Tensor, table: Tensor, pending_gradient: Tensor) -> Tensor:
        ctx.items, ctx.pending_gradient = items, pending_gradient
        return table.index_copy_(0, items, fresh).clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        summed = ctx.pending_gradient.add_(gradient).index_select(0, ctx.items)
        ctx.pending_gradient.index_fill_(0, ctx.items, 0)
        return summed, None, None, None
