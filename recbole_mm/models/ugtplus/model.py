"""UGTPlus: this package's own recipe. Like UGT, it joins IDs and content before it spreads them over a graph.

Z_m = whitened features;  S = a frozen item graph of content and co-purchase
in each head:  y = (I + S) (Q + [Z_1 | ...] W);  x_u = the sum of y over the user's items, without the one to predict
loss = softmax of cos(x_u, y_i) / T against shared negatives, which are drawn by popularity
s(u, i) = a blend of the heads' mean cosine, popularity, EASE and content, with weights from validation
"""

import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import losses, noise
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Dropout, Size, Weight
from recbole_mm.models.base import Batch
from recbole_mm.models.ugtplus import blend
from recbole_mm.models.ugtplus.blended import Blended, BlendedOptions
from recbole_mm.models.warm_start import Earlier, IdTables
from recbole_mm.options import Options


class UGTPlusOptions(BlendedOptions):
    head_count: Size  # each is `embedding_size` wide
    id_dropout: Dropout  # the share of items that a training step knows by content and neighbours alone
    history_damping: Weight  # an item counts in a history by its popularity to minus this power
    average_decay: Dropout  # of the moving average of y that ranks; 0 takes the latest step's


class UGTPlus(Blended):
    """The one to pick: item vectors from IDs, content and a graph, in a blend whose weights come from validation."""

    options: UGTPlusOptions
    id_tables = IdTables(items=["heads.*.ids"])
    averages: Tensor
    damping: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options, width = self.options, self.options.embedding_size
        shapes = {"ids": (self.n_items, width), "project": (sum(self.sizes), width)}
        self.heads = nn.ModuleList(
            nn.ParameterDict({name: 0.1 / width**0.5 * torch.randn(shape) for name, shape in shapes.items()})
            for _ in range(options.head_count)
        )
        self.item_graph = SparseMatrix(sparse.identity(self.n_items) + self.related_items())
        damping = (self.train_pairs.getnnz(axis=0) + 1.0) ** -options.history_damping
        self.histories = SparseMatrix(self.train_pairs @ sparse.diags(damping))
        self.register_buffer("damping", torch.from_numpy(damping).float()[:, None], persistent=False)
        self.register_buffer("averages", torch.stack([self.items_of(head).detach() for head in self.heads]))

    def training_free_parts(self) -> list[blend.Part]:
        return [self.popularity_part(), *(self.history_parts() if self.options.blend else [])]

    def first_weights(self) -> Tensor:
        """For the network, popularity and its square, EASE, and each modality alone and with popularity."""
        weights = torch.tensor([1 / self.options.temperature, 0.8, 0, 2, *[2 / len(self.sizes), 0] * len(self.sizes)])
        return weights if self.options.blend else weights[:3]

    def items_of(self, head: nn.Module, dropout: float = 0) -> Tensor:
        ids: Tensor = head.get_parameter("ids")
        if dropout:
            ids = ids * noise.dropout(torch.ones_like(self.damping), dropout)
        return self.item_graph @ self.with_content(ids, head.get_parameter("project"))

    def summed_loss(self, items: Tensor, users: Tensor, positives: Tensor) -> Tensor:
        """Of one head, whose y is `items`."""
        pairs, rows = self.histories.rows, distinct(users)
        drawn = torch.randint(len(pairs.columns), (self.options.negative_count,), device=users.device)
        chosen = items.index_select(0, torch.cat([positives, pairs.columns[drawn]]))
        targets, negatives = losses.unit(chosen).split([len(users), len(drawn)])
        histories = self.histories.chosen_rows(rows.ids)(items).index_select(0, rows.position)
        others = histories.addcmul(chosen[: len(users)], self.damping[positives], value=-1)
        queries = losses.unit(others) / self.options.temperature
        counted = (pairs.starts[users + 1] - pairs.starts[users] > 1).float()  # a lone item leaves only rounding noise
        return losses.log_partition(queries, negatives, counted, bounded=True) - counted @ losses.dot(queries, targets)

    def loss(self, batch: Batch) -> Tensor:
        """Each head learns from its own share of the batch, so that their errors differ and average out."""
        shares = (rows.tensor_split(len(self.heads)) for rows in (batch.users, batch.positives))
        total = self.weights.new_zeros(())
        for head, average, users, positives in zip(self.heads, self.averages, *shares, strict=True):
            items = self.items_of(head, self.options.id_dropout * self.training)
            if self.training:
                average.lerp_(items.detach(), 1 - self.options.average_decay)
            total = total + self.summed_loss(items, users, positives)
        return total / len(batch.users)

    def network_vectors(self) -> tuple[Tensor, Tensor]:
        users = torch.cat([losses.unit(self.histories @ items) for items in self.averages], dim=1)
        return users / len(self.heads), torch.cat(list(losses.unit(self.averages)), dim=1)

    @torch.no_grad()
    def warm_start(self, earlier: Earlier) -> None:
        super().warm_start(earlier)
        self.averages = torch.stack([self.items_of(head) for head in self.heads])
        kept = (earlier.items >= 0).nonzero()[:, 0]
        self.averages[:, kept] = earlier.weights["averages"][:, earlier.items[kept]].to(self.averages)
