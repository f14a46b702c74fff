"""The multi-way transformer: self-attention shared by the modalities, and a feed-forward expert for each."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Tokens(NamedTuple):
    states: Tensor  # items x tokens x width; token 0 becomes the item's summary
    mask: Tensor | None = None  # items x tokens; False for padding
    bias: Tensor | None = None  # layers x heads x tokens x tokens, added to the attention logits


@dataclass(frozen=True)
class Architecture:
    width: int
    layers: int
    heads: int
    layer_scale: float = 1.0  # a small start makes every block nearly the identity
    final_norm: bool = True
    norm_epsilon: float = 1e-6
    shared_attention: bool = True  # BEiT-3 shares nothing
    sub_norm: bool = False  # BEiT-3's further norm before each output map

    def norm(self, width: int, wanted: bool = True) -> nn.Module:
        return nn.LayerNorm(width, self.norm_epsilon) if wanted else nn.Identity()

    def copies(self, modalities: int) -> range:
        return range(1 if self.shared_attention else modalities)


class Attention(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads = shape.heads
        self.norm = shape.norm(shape.width)
        self.query, self.key, self.value, self.out = (nn.Linear(shape.width, shape.width) for _ in range(4))
        self.sub_norm = shape.norm(shape.width, shape.sub_norm)

    def forward(self, states: Tensor, bias: Tensor | None, queries: int) -> Tensor:
        states = self.norm(states)
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(states[:, :queries]), self.key(states), self.value(states))
        )
        bias = None if bias is None else bias[..., :queries, :].to(query.dtype)
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=bias)
        return self.out(self.sub_norm(mixed.transpose(1, 2).flatten(2)))


class Expert(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.norm = shape.norm(shape.width)
        self.up = nn.Linear(shape.width, 4 * shape.width)
        self.sub_norm = shape.norm(4 * shape.width, shape.sub_norm)
        self.down = nn.Linear(4 * shape.width, shape.width)

    def forward(self, states: Tensor) -> Tensor:
        return self.down(self.sub_norm(functional.gelu(self.up(self.norm(states)))))


class MultiwayBlock(nn.Module):
    def __init__(self, shape: Architecture, modalities: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(Attention(shape) for _ in shape.copies(modalities))
        self.experts = nn.ModuleList(Expert(shape) for _ in range(modalities))
        self.attention_scale = nn.Parameter(torch.full((shape.width,), shape.layer_scale))
        self.expert_scale = nn.Parameter(torch.full((shape.width,), shape.layer_scale))

    def forward(self, states: Tensor, modality: int, bias: Tensor | None, queries: int) -> Tensor:
        """The new states of the first `queries` tokens."""
        attention = self.attentions[modality % len(self.attentions)]
        states = torch.addcmul(states[:, :queries], self.attention_scale, attention(states, bias, queries))
        return torch.addcmul(states, self.expert_scale, self.experts[modality](states))


class MultiwayTransformer(nn.Module):
    def __init__(self, shape: Architecture, modalities: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(MultiwayBlock(shape, modalities) for _ in range(shape.layers))
        self.norms = nn.ModuleList(shape.norm(shape.width, shape.final_norm) for _ in shape.copies(modalities))

    def forward(self, tokens: Tokens, modality: int) -> Tensor:
        """Each item's summary. A modality is encoded alone."""
        states = tokens.states
        padding = None if tokens.mask is None else tokens.mask[:, None, None].float().log()
        for layer, block in enumerate(self.blocks):
            bias = padding
            if tokens.bias is not None:
                bias = tokens.bias[layer, None] + (0 if padding is None else padding)
            # Only the summary is read, so the last block spares the other tokens.
            states = block(states, modality, bias, 1 if layer == len(self.blocks) - 1 else states.shape[1])
        return self.norms[modality % len(self.norms)](states[:, 0])
