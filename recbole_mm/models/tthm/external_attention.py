"""EANet: "Beyond Self-attention: External Attention using Two Linear Layers for Visual Tasks", Guo et al., 2021."""

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_WIDTH = SLOTS = 16


class ExternalAttention(nn.Module):
    """Tokens attend to a few learned slots, which all heads and all images share."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        # The softmax over tokens would cancel a bias in the first two maps.
        self.to_heads = nn.Linear(width, heads * HEAD_WIDTH, bias=False)
        self.key_memory = nn.Linear(HEAD_WIDTH, SLOTS, bias=False)
        self.value_memory = nn.Linear(SLOTS, HEAD_WIDTH, bias=False)
        self.from_heads = nn.Linear(heads * HEAD_WIDTH, width)

    def forward(self, tokens: Tensor) -> Tensor:
        # Each memory is folded into the map beside it, which spares two passes over the tokens.
        keys = (self.key_memory.weight @ self.to_heads.weight.unflatten(0, (-1, HEAD_WIDTH))).flatten(0, 1)
        values = (self.from_heads.weight.unflatten(1, (-1, HEAD_WIDTH)) @ self.value_memory.weight).flatten(1)
        over_tokens = functional.linear(tokens, keys).softmax(1).unflatten(2, (-1, SLOTS))
        over_slots = over_tokens * (over_tokens.sum(3, keepdim=True) + 1e-9).reciprocal()
        return functional.linear(over_slots.flatten(2), values, self.from_heads.bias)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), ExternalAttention(width, heads))
        self.feed = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attend(tokens)
        # One mask for all of an image's tokens: drawing a mask for each would cost a fifth of the block.
        return tokens.addcmul(self.feed(tokens), self.dropout(torch.ones_like(tokens[:, :1])))


class EANet(nn.Module):
    """Maps images x 3 x side x side, in bytes, to the mean of their patches' states."""

    def __init__(self, side: int, patch: int, width: int, heads: int, blocks: int, dropout: float) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, stride=patch)
        self.positions = nn.Parameter(0.02 * torch.randn((side // patch) ** 2, width))
        self.blocks = nn.Sequential(*(_Block(width, heads, dropout) for _ in range(blocks)))

    def forward(self, images: Tensor) -> Tensor:
        return self.blocks(self.patches(images / 127.5 - 1).flatten(2).mT.contiguous() + self.positions).mean(1)
