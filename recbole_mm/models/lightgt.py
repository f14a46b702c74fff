"""LightGT: "A Light Graph Transformer for Multimedia Recommendation", Wei et al., SIGIR 2023.

E_l = LightGCN([P ; Q]) at depth l;  [X ; Y] = E_L;  Z_m = Aff(unit(F_m))
a user's sequence: a row T_u, then Z_m of the user's items; a slot's position code is sig(Aff(E_l))
H_l = LayerNorm(Aff(attention over H_(l-1), with the code in queries and keys));  r_m = lrelu(Aff(H_L at slot 0))
s(u, i) = w <X_u, Y_i> + (1 - w) sum_m <r_m, Z_m,i>
"""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Dropout, FeatureMapOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options

_ATTENTION_DAMPING = 100
_USERS_AT_ONCE = 4096


class LightGTOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Size  # L, of the graph and of the transformer
    history_size: Size  # items of a user that are read; a longer history is sampled
    id_share: Share  # w: of the score that comes from the IDs
    dropout: Dropout  # of the attention
    reg_weight: Weight


class LightGT(MultiModalRecommender):
    """Attention over the content of a user's items, with graph vectors as position codes."""

    options: LightGTOptions
    id_tables = IdTables(users=["preferences"], nodes=["ids"])
    starts: Tensor
    history: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, pairs, width = self.frozen_features(config, dataset), dataset.pairs(), self.options.embedding_size
        self.graph = graphs.adjacency(pairs)
        self.ids, self.preferences = (
            self.node_table(width, "normal"),
            layers.table(self.n_users, width, xavier="normal"),
        )
        self.project = layers.FeatureMaps(map(functional.normalize, features.values()), width)
        self.readers = nn.ModuleList(_Reader(width, self.options.n_layers, self.options.dropout) for _ in features)
        # In a fixed shuffled order, so that any window of a long history is a uniform sample of it.
        order = np.lexsort((np.random.default_rng(0).random(pairs.nnz), pairs.tocoo().row))
        self.register_buffer("history", torch.tensor(pairs.indices[order], dtype=torch.long), persistent=False)
        self.register_buffer("starts", torch.tensor(pairs.indptr, dtype=torch.long), persistent=False)

    def sequences(self, users: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Groups of similar length: their places in `users`, their slots' node numbers, and which slots are filled."""
        first, count = self.starts[users], self.starts[users + 1] - self.starts[users]
        length = count.clamp(max=self.options.history_size)
        group = (2 * (length + 1).log2()).ceil()
        for places in (torch.where(group == value)[0] for value in group.unique()):
            for part in places.split(_USERS_AT_ONCE):
                slots = torch.arange(int(length[part].max()), device=users.device)
                shift = torch.randint_like(part, 2**30)[:, None] if self.training else 0
                entries = first[part, None] + (slots + shift) % count[part, None].clamp(min=1)
                filled = functional.pad(slots < length[part, None], (1, 0), value=True)
                yield part, torch.cat([users[part, None], self.n_users + self.history[entries]], dim=1), filled

    def encode(self, users: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors of these users and of all items, and E_L."""
        depths: list[Tensor] = [self.ids]
        for depth in range(1, self.options.n_layers + 1):
            depths.append(torch.lerp(self.graph @ depths[-1], self.ids, 1 / (depth + 1)))
        contents = self.project()
        places, nodes, filled = zip(*self.sequences(users), strict=True)
        slots, sizes = torch.cat([group.flatten() for group in nodes]), [group.numel() for group in nodes]
        codes = torch.stack([layer.detach().index_select(0, slots) for layer in depths[1:]]).split(sizes, dim=1)
        order, share = torch.cat(places).argsort(), self.options.id_share
        parts = [share * depths[-1].index_select(0, users)]
        for reader, content in zip(self.readers, contents, strict=True):
            tokens = torch.cat([self.preferences, content]).index_select(0, slots).split(sizes)
            read = torch.cat([reader(*group) for group in zip(tokens, codes, filled, strict=True)])
            parts.append((1 - share) * read.index_select(0, order))
        return torch.cat(parts, dim=1), torch.cat([self.split(depths[-1])[1], *contents], dim=1), depths[-1]

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.encode(torch.arange(self.n_users, device=self.ids.device))[:2]

    def loss(self, batch: Batch) -> Tensor:
        users, items, nodes = self.encode(batch.users)
        penalty = losses.mean_square(*self.split(nodes))
        return losses.bpr(users, *items.index_select(0, batch.items).chunk(2)) + self.options.reg_weight * penalty


class _Reader(nn.Module):
    """One modality's transformer. Its layers start alike."""

    def __init__(self, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.position, self.out, layer = nn.Linear(width, width), nn.Linear(width, width), _Layer(width, dropout)
        self.layers = nn.ModuleList(copy.deepcopy(layer) for _ in range(depth))

    def forward(self, tokens: Tensor, codes: Tensor, filled: Tensor) -> Tensor:
        states, padding = tokens.unflatten(0, filled.shape), filled[:, None].float().log()
        for layer, code in zip(self.layers, codes, strict=True):
            placed = states + self.position(code).sigmoid().view_as(states)
            states = layer(placed[:, :1] if layer is self.layers[-1] else placed, placed, states, padding)
        return functional.leaky_relu(self.out(states[:, 0]))


class _Layer(nn.Module):
    """One head, with no residual path and no feed-forward network."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.scale = 1 / (_ATTENTION_DAMPING * math.sqrt(width))

    def forward(self, asking: Tensor, placed: Tensor, states: Tensor, padding: Tensor) -> Tensor:
        attention = torch.baddbmm(padding, self.query(asking), self.key(placed).mT, alpha=self.scale).softmax(-1)
        return self.norm(self.merge(self.dropout(attention) @ self.value(states)))
