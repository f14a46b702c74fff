"""SLMRec: "Self-supervised Learning for Multimedia Recommendation", Tao et al., IEEE TMM 2022.

C_0 = LightGCN([P ; Q]);  C_m = LightGCN([P ; Aff_m(unit(F_m))])
x_u = Aff_U([C_0 | C_1 ...]);  y_i = Aff_I([C_0 | C_1 ...]);  s(u, i) = <x_u, y_i>
loss = InfoNCE(x_u, y_i) + alpha x the alignment of an item's C_0 with each C_m, from fine to coarse
"""

from functools import partial

import torch
from torch import Tensor, nn

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.channels import Channels
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, FeatureMapOptions, Positive, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class SLMRecOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    temperature: Positive
    alignment_temperature: Positive
    alignment_weight: Weight  # alpha


class SLMRec(MultiModalRecommender):
    """A LightGCN for each modality, trained by in-batch softmax and by aligning modalities with the IDs."""

    options: SLMRecOptions
    id_tables = IdTables(users=["channels.users"], items=["channels.items"])
    reads_negatives = False

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, width = self.frozen_features(config, dataset), self.options.embedding_size
        self.graph = SparseMatrix(graphs.normalised_pairs(dataset.pairs()))
        self.channels = Channels(self.n_users, self.n_items, features.values(), width)
        self.spread = partial(graphs.propagate_one_side, self.graph, self.options.n_layers)
        self.id_heads, self.modality_heads = nn.ModuleList(), nn.ModuleList()
        for stage in range(len(features)):
            before, after = max(width >> max(stage - 1, 0), 1), max(width >> stage, 1)
            widths = [(before, before), (before, after)] if stage else [(width, width)]
            self.id_heads.append(nn.Sequential(*(layers.affine(*pair, "uniform") for pair in widths)))
            self.modality_heads.append(layers.affine(width, after, "uniform"))

    def encode(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Their [C_0 | C_1 ...]. Propagation is linear, so the users' table, which all share, is spread once."""
        contents = self.held(lambda: [side for rows in self.channels.project() for side in self.spread(rows)])
        shared, own = self.spread(self.channels.users, from_users=True), [*self.spread(self.channels.items), *contents]

        def chosen(side: int, rows: Tensor) -> Tensor:
            channels = torch.stack([channel.index_select(0, rows) for channel in own[side::2]], dim=1)
            return (channels + shared[side].index_select(0, rows)[:, None]).flatten(1) / (self.options.n_layers + 1)

        return chosen(0, users), chosen(1, items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.channels.read(*self.encode(*self.everyone()))

    def loss(self, batch: Batch) -> Tensor:
        users, items = self.encode(batch.users, batch.positives)
        loss = losses.info_nce(
            *self.channels.read(users, items), self.options.temperature, ids=(batch.users, batch.positives)
        )
        anchor, *modalities = items.chunk(self.channels.count, dim=1)
        for id_head, head, rows in zip(self.id_heads, self.modality_heads, modalities, strict=True):
            anchor = id_head(anchor)
            alignment = losses.info_nce(
                anchor, head(rows), self.options.alignment_temperature, cosine=False, ids=(batch.positives,) * 2
            )
            loss = loss + self.options.alignment_weight * alignment
        return loss
