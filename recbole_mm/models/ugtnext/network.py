"""UGTNext's sequence network: causal attention that is biased by the steps and the days between two events."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dataset_converters.tables.times import DAY
from recbole_mm.blocks import noise, sequences
from recbole_mm.blocks.histories import Query

_GAP_BINS = 16  # of days, each twice as wide as the one before


class TimedAttention(nn.Module):
    def __init__(self, width: int, n_layers: int, heads: int, length: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.norm = dropout, nn.LayerNorm(width)
        self.blocks = nn.ModuleList(sequences.CausalBlock(width, heads, 2 * width, dropout) for _ in range(n_layers))
        for layer in self.blocks.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.05)
                nn.init.zeros_(layer.bias)
        self.step_bias = nn.Parameter(-torch.arange(length).log1p()[:, None].repeat(1, n_layers * heads))
        self.gap_bias = nn.Parameter(torch.zeros(_GAP_BINS, n_layers * heads))

    def forward(self, inputs: Tensor, query: Query) -> Tensor:
        places = torch.arange(inputs.shape[1], device=inputs.device)
        days = ((query.times[:, :, None] - query.times[:, None]) / DAY).float()
        gaps = (1 + days.clamp(min=0)).log2().ceil().long().clamp(max=_GAP_BINS - 1)
        bias = functional.embedding((places[:, None] - places).abs(), self.step_bias)
        bias = (bias + functional.embedding(gaps, self.gap_bias)).movedim(3, 1) + sequences.causal_mask(query.items)
        states = noise.dropout(self.norm(inputs), self.dropout, self.training)
        for block, mask in zip(self.blocks, bias.chunk(len(self.blocks), dim=1), strict=True):
            states = block(states, mask)
        return functional.normalize(states, dim=2)
