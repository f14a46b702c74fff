"""A causal transformer over histories. One pass gives the state after every event."""

from collections.abc import Callable, Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import noise
from recbole_mm.blocks.histories import Query

Embed = Callable[[Tensor], Tensor]  # from item numbers to their vectors
Start = Callable[[Tensor], Tensor]  # fills a matrix with its initial values


class CausalBlock(nn.Module):
    """H <- LN(H + Att(H)), then H <- LN(H + FeedForward(H)), with dropout on both added terms."""

    def __init__(
        self,
        width: int,
        heads: int,
        inner_width: int,
        dropout: float,
        *,
        attention_dropout: float = 0.0,
        attention_bias: bool = True,
        activation: Callable[[Tensor], Tensor] = functional.gelu,
        epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        self.heads, self.dropout, self.attention_dropout, self.activation = (
            heads,
            dropout,
            attention_dropout,
            activation,
        )
        self.project, self.merge = nn.Linear(width, 3 * width, attention_bias), nn.Linear(width, width, attention_bias)
        self.widen, self.narrow = nn.Linear(width, inner_width), nn.Linear(inner_width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width, epsilon), nn.LayerNorm(width, epsilon)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """`mask` is added to the logits of attention. It is `causal_mask`, perhaps plus a bias for each head."""
        queries, keys, values = self.project(states).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (queries @ keys.mT * keys.shape[3] ** -0.5 + mask).softmax(3)
        attended = (noise.dropout(weights, self.attention_dropout, self.training) @ values).transpose(1, 2).flatten(2)
        states = self.first_norm(states + noise.dropout(self.merge(attended), self.dropout, self.training))
        change = self.narrow(self.activation(self.widen(states)))
        return self.second_norm(states + noise.dropout(change, self.dropout, self.training))


def causal_mask(items: Tensor) -> Tensor:
    """Lets a position attend to itself and to the real events before it. It has one head, to broadcast."""
    places = torch.arange(items.shape[1], device=items.device)
    allowed = ((places[:, None] > places) & (items > 0)[:, None]) | (places[:, None] == places)
    return torch.where(allowed, 0.0, -torch.inf)[:, None]


class PositionalEncoder(nn.Module):
    """SASRec's network: H_k = drop(LN(e_k + Pos_k)), then causal blocks.

    The oldest event has the first position, or with `newest_last`, the newest event has the last.
    """

    def __init__(self, blocks: list[CausalBlock], length: int, start: Start, *, newest_last: bool = False) -> None:
        super().__init__()
        self.blocks, self.norm = nn.ModuleList(blocks), deepcopy(blocks[0].first_norm)
        self.dropout, self.newest_last = blocks[0].dropout, newest_last
        self.positions = nn.Parameter(start(torch.empty(length, blocks[0].merge.in_features)))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                # The maps of queries, keys and values lie in one matrix, and start as three.
                for part in layer.weight.chunk(3 if any(layer is block.project for block in blocks) else 1):
                    start(part.detach())
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, inputs: Tensor, query: Query) -> Tensor:
        if self.newest_last:
            positions = self.positions[-inputs.shape[1] :]
        else:
            positions = functional.embedding(((query.items > 0).cumsum(1) - 1).clamp(min=0), self.positions)
        states = noise.dropout(self.norm(inputs + positions), self.dropout, self.training)
        mask = causal_mask(query.items)
        for block in self.blocks:
            states = block(states, mask)
        return states


def by_length(query: Query) -> Iterator[tuple[Tensor, Query]]:
    """The rows that have a history, in groups of like length, each without the padding that all its rows share."""
    lengths = (query.items > 0).sum(1)
    groups = (1.5 * lengths.clamp(min=2).log2()).ceil().masked_fill(lengths == 0, 0)
    for group in filter(None, groups.unique().tolist()):
        rows = (groups == group).nonzero()[:, 0]
        longest = int(lengths[rows].max())
        yield rows, Query(query.users[rows], query.items[rows, -longest:], query.times[rows, -longest:])


def last_states(network: nn.Module, query: Query, items: Tensor) -> Tensor:
    """The state after each whole history, as wide as `items`. It is zero for an empty history."""
    states = items.new_zeros(len(query.items), items.shape[1])
    for rows, group in by_length(query):
        states[rows] = network(functional.embedding(group.items, items), group)[:, -1].to(states)
    return states


def next_items(network: nn.Module, query: Query, last_items: Tensor, embed: Embed) -> tuple[Tensor, Tensor, Tensor]:
    """The state after each real event, the item that followed it, and its row of the query."""
    found, groups = [], list(by_length(query))
    events = [group.items[group.items > 0] for _, group in groups]
    # One call for all groups, since the gradient of each look-up is as large as its table.
    vectors = embed(torch.cat(events)).split(list(map(len, events)))
    for (rows, group), own in zip(groups, vectors, strict=True):
        real = (group.items > 0).flatten().nonzero()[:, 0]
        inputs = own.new_zeros(group.items.numel(), own.shape[1]).index_copy(0, real, own)
        following = torch.cat([group.items[:, 1:], last_items[rows, None]], dim=1)
        states = network(inputs.unflatten(0, group.items.shape), group).flatten(0, 1).index_select(0, real)
        found.append((states, following.flatten()[real], rows[real // following.shape[1]]))
    states, targets, rows = map(torch.cat, zip(*found, strict=True))
    return states, targets, rows
