"""Trainable first layers: each turns item numbers into the tokens of one modality."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from recbole_mm.data.content import Images, Texts
from recbole_mm.features.frozen import Encoded
from recbole_mm.features.pipeline import DECODERS
from recbole_mm.features.towers import Tower
from recbole_mm.models.ugt.multiway import Tokens

_PCA_ITEMS = 20_000


def _learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02))


class _Streamed:
    """A table that moves to the device, unless it would crowd it. Then the device gets one chunk at a time."""

    def __init__(self, table: Tensor) -> None:
        self.table = table

    def __call__(self, items: Tensor) -> Tensor:
        if not items.is_cuda or self.table.nbytes < torch.cuda.get_device_properties(items.device).total_memory / 4:
            self.table = self.table.to(items.device)
        return self.table.index_select(0, items.to(self.table.device)).to(items.device)


class Embedder(nn.Module):
    present: Tensor
    position_bias: Callable[[int], Tensor] | None

    def __init__(self, present: Tensor, activations: int) -> None:
        """`activations` is roughly how many numbers one item's tokens hold, for sizing chunks."""
        super().__init__()
        self.activations = activations
        self.position_bias = None
        self.register_buffer("present", present, persistent=False)

    def tokens(self, states: Tensor, mask: Tensor | None = None) -> Tokens:
        return Tokens(states, mask, self.position_bias(states.shape[1]) if self.position_bias else None)


class StateEmbedder(Embedder):
    """Cached tower states or ready-made vectors. The map starts as their principal components, largest first."""

    centre: Tensor
    spread: Tensor

    def __init__(self, encoded: Encoded, width: int) -> None:
        _, n_tokens, source_width = encoded.values.shape
        super().__init__(encoded.present, n_tokens * width)
        items = encoded.present.nonzero().squeeze(1)
        sample = encoded.values[items[:: -(-len(items) // _PCA_ITEMS)]].float()
        self.states = _Streamed(encoded.values)
        self.register_buffer("centre", sample.mean(0))
        summaries = sample[:, 0] - self.centre[0]
        self.register_buffer("spread", summaries.square().mean().sqrt().clamp(min=1e-6))
        self.project = nn.Linear(source_width, width, bias=False)
        self.slots = nn.Parameter(torch.zeros(n_tokens, width))
        rank = min(width + 16, *summaries.shape)
        axes = torch.svd_lowrank(summaries, q=rank, niter=4)[2][:, :width].T
        with torch.no_grad():
            self.project.weight.mul_(0.01)[: len(axes)] = axes * min(1, width / source_width) ** 0.5

    def source(self, items: Tensor) -> Tensor:
        return self.states(items).float()

    def embed(self, states: Tensor) -> Tensor:
        weight = self.project.weight / self.spread
        return states @ weight.T + (self.slots - self.centre @ weight.T)

    def forward(self, items: Tensor) -> Tokens:
        return self.tokens(self.embed(self.source(items)))


class TowerEmbedder(StateEmbedder):
    """The same, but the tower runs on the raw content each time, so that its top layers learn."""

    def __init__(self, encoded: Encoded, width: int, tower: Tower, content: Texts | Images) -> None:
        super().__init__(encoded, width)
        self.tower, self.content = tower, content
        self.activations = sum(parameter.numel() for parameter in tower.parameters()) // 16

    def source(self, items: Tensor) -> Tensor:
        states = super().source(items)
        with ThreadPoolExecutor(DECODERS) as pool:
            loaded = {row: entry for row, entry in enumerate(pool.map(self.content.load, items.tolist())) if entry}
        if not loaded:
            return states
        inputs = {name: tensor.to(items.device) for name, tensor in self.tower.prepare(list(loaded.values())).items()}
        return states.index_copy(0, torch.tensor(list(loaded), device=items.device), self.tower(**inputs).float())


class PatchEmbedder(Embedder):
    """A summary token, then the image's patches in row order. A video's patches are averaged over its frames."""

    def __init__(self, pixels: Encoded, patch: int, width: int) -> None:
        n_tokens = 1 + (pixels.values.shape[-1] // patch) ** 2
        super().__init__(pixels.present, n_tokens * width)
        self.pixels = _Streamed(pixels.values)
        self.project = nn.Conv2d(3, width, patch, stride=patch)
        self.summary = _learned(1, 1, width)
        self.positions = _learned(n_tokens, width)

    def forward(self, items: Tensor) -> Tokens:
        pixels = self.pixels(items) / 127.5 - 1
        patches = self.project(pixels.mean(1) if pixels.dim() == 5 else pixels).flatten(2).mT
        return self.tokens(torch.cat([self.summary.expand(len(items), -1, -1), patches], dim=1) + self.positions)


class WordEmbedder(Embedder):
    """Word pieces, the first of which is the summary token."""

    pieces: Tensor

    def __init__(self, pieces: list[list[int]], present: Tensor, vocabulary_size: int, width: int) -> None:
        self.lengths = torch.tensor([len(row) for row in pieces])
        longest = int(self.lengths.max())
        super().__init__(present, longest * width)
        padded = torch.tensor([row + [-1] * (longest - len(row)) for row in pieces], dtype=torch.int32)
        self.register_buffer("pieces", padded, persistent=False)
        self.words = _learned(vocabulary_size, width)
        self.positions = _learned(longest, width)
        self.norm: nn.Module = nn.Identity()

    def forward(self, items: Tensor) -> Tokens:
        pieces = self.pieces.index_select(0, items)[:, : len(self.positions)]
        if items.is_cpu:  # elsewhere, finding the longest would wait for the device
            pieces = pieces[:, : int(self.lengths[items].max())]
        states = nn.functional.embedding(pieces.clamp(min=0), self.words) + self.positions[: pieces.shape[1]]
        return self.tokens(self.norm(states), pieces >= 0)
