"""MMGCF: "Multimodal Graph Collaborative Filtering for Recommendation with Graph Convolutional Networks", UMAP 2026.

[X ; H] = LightGCN([P ; Q]) on a graph that is thinned in each epoch;  Z_m = Aff_m(F_m);  s(u, i) = <X_u, Y_i>
equal:       Y = join(H, join(Z_1, ...))
learned:     Y = join(sig(a) H, (1 - sig(a)) Z_1, ...)
normalised:  Y = join(K unit(H), unit(Z_1), ...), for K modalities
"""

from functools import reduce
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, Dropout, FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class MMGCFOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    weighting: Literal["equal", "learned", "normalised"]
    join: Literal["mean", "sum", "concatenate"]
    edge_dropout: Dropout
    reg_weight: Weight


class MMGCF(MultiModalRecommender):
    """LightGCN whose item vectors are joined with their content after propagation."""

    options: MMGCFOptions
    id_tables = IdTables(nodes=["ids"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        features, width = self.frozen_features(config, dataset), options.embedding_size
        how, equal = options.join, options.weighting == "equal"
        self.ids = self.node_table(width)
        self.graph = graphs.thinned_adjacency(dataset.pairs(), options.edge_dropout)
        self.project = layers.FeatureMaps(features.values(), width)
        self.id_logit = nn.Parameter(torch.zeros(()), requires_grad=options.weighting == "learned")
        self.inner = _Join(how, len(features) if equal else 1, width)
        self.outer = _Join(how, 2 if equal else 1 + len(features), width)

    def fuse(self, items: Tensor, contents: list[Tensor]) -> Tensor:
        if self.options.weighting == "equal":
            return self.outer([items, self.inner(contents)])
        if self.options.weighting == "learned":
            share = self.id_logit.sigmoid()
            return self.outer([share * items, *((1 - share) * content for content in contents)])
        return self.outer([len(contents) * functional.normalize(items), *map(functional.normalize, contents)])

    def nodes(self) -> Tensor:
        return graphs.propagate(self.graph, self.ids, self.options.n_layers)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.split(self.nodes())
        return users, self.fuse(items, self.project())

    def loss(self, batch: Batch) -> Tensor:
        users, *items = self.batch_rows(self.nodes(), batch)
        ranking = losses.bpr(users, *self.fuse(torch.cat(items), self.project(batch.items)).chunk(2))
        return ranking + self.options.reg_weight * losses.squared_norm(*self.batch_rows(self.ids, batch))


class _Join(nn.Module):
    def __init__(self, how: str, parts: int, width: int) -> None:
        super().__init__()
        self.divisor = parts if how == "mean" else 1
        self.narrow = nn.Linear(parts * width, width) if how == "concatenate" and parts > 1 else None

    def forward(self, parts: list[Tensor]) -> Tensor:
        return self.narrow(torch.cat(parts, dim=1)) if self.narrow else reduce(torch.add, parts) / self.divisor
