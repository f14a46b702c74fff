"""MMGCN: "Multi-modal Graph Convolution Network for Personalized Recommendation of Micro-video",
Wei et al., ACM MM 2019.

    for each modality, X_0 = unit([P_m ; features]) and, with G the mean over neighbours and Z an ID table,
    X_l = lrelu(Aff([lrelu(G X_(l-1) W) | lrelu(Aff(X_(l-1))) + Z]))
    Y = the mean over modalities of the last X;  s(u, i) = <Y_u, Y_i>
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.held import Held
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class MMGCNOptions(FeatureMapOptions):
    embedding_size: Size
    latent_size: Size  # of every modality but text, which enters as it is
    n_layers: Size
    reg_weight: Weight
    trainable_tables: bool  # false leaves the user and ID tables at their random start, as the references do


class MMGCN(MultiModalRecommender):
    """A graph convolution network for each modality, joined by one table of IDs."""

    options: MMGCNOptions
    id_tables = IdTables(users=["branches.*.users"], nodes=["ids"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        width, trainable = self.options.embedding_size, self.options.trainable_tables
        pairs = dataset.pairs()
        self.to_users, self.to_items = (SparseMatrix(graphs.normalised(side, "row")) for side in (pairs, pairs.T))
        self.graph = graphs.adjacency(pairs, "row")
        self.ids = layers.table(self.n_users + self.n_items, width, xavier="normal", trainable=trainable)
        self.branches = nn.ModuleList(
            _Branch(self.options, self.n_users, features, as_given=name == "text")
            for name, features in self.frozen_features(config, dataset).items()
        )

    def nodes(self, rows: Tensor | None = None) -> Tensor:
        """Y, of all nodes or of these."""

        def chosen(nodes: Tensor) -> Tensor:
            return nodes if rows is None else nodes.index_select(0, rows)

        last_graph, results = self.graph if rows is None else self.graph.chosen_rows(rows), []
        for branch in self.branches:
            nodes = _with_ids(self.ids, *branch(self.to_users, self.to_items))
            later = list(branch.get_submodule("layers").children())[1:]
            for layer in later[:-1]:
                nodes = layer(self.graph @ nodes, nodes, self.ids)
            results.append(later[-1](last_graph(nodes), chosen(nodes), chosen(self.ids)) if later else chosen(nodes))
        return torch.stack(results).mean(0)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.nodes())

    def loss(self, batch: Batch) -> Tensor:
        loss = losses.bpr(*self.nodes(self.node_numbers(batch)).chunk(3))
        if self.options.reg_weight:
            users, positives, negatives = self.batch_rows(self.ids, batch)
            loss = loss + self.options.reg_weight * losses.mean_square(users, torch.cat([positives, negatives]))
        return loss


class _Branch(nn.Module):
    def __init__(self, options: MMGCNOptions, n_users: int, features: Tensor, *, as_given: bool) -> None:
        super().__init__()
        width, first = options.embedding_size, features.shape[1] if as_given else options.latent_size
        self.users = layers.table(n_users, first, xavier="normal", trainable=options.trainable_tables)
        self.items = layers.FeatureMap(features, nn.Identity() if as_given else nn.Linear(features.shape[1], first))
        self.layers = nn.ModuleList(
            _Layer(width if depth else first, width, None if depth else "normal") for depth in range(options.n_layers)
        )
        self.held = Held()

    def forward(self, to_users: SparseMatrix, to_items: SparseMatrix) -> Sequence[Tensor]:
        """The terms of the first layer, which is the wide one."""

        def compute() -> list[Tensor]:
            users, items = losses.unit(self.users), losses.unit(self.items())
            first = cast(_Layer, self.layers[0])
            # W is applied on the items' side of G both ways, as they are the fewer.
            of_users = first.terms(to_users @ first.message(items), users)
            of_items = first.terms(first.message(to_items @ users), items)
            return [torch.cat([of_users[0], of_items[0]]), torch.cat([of_users[1], of_items[1]]), of_users[2]]

        return self.held(compute)


class _Layer(nn.Module):
    def __init__(self, inputs: int, width: int, xavier: layers.Xavier | None) -> None:
        super().__init__()
        self.message = layers.affine(inputs, inputs, "normal", bias=False)
        self.own = layers.affine(inputs, width, "normal")
        self.mix = layers.affine(inputs + width, width, xavier)

    def terms(self, messages: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """All that does not need Z: the outer Aff of the first half, and the second half with its weight."""
        of_aggregated, of_own = self.mix.weight.split([messages.shape[1], self.own.out_features], dim=1)
        aggregated = functional.linear(functional.leaky_relu(messages, inplace=True), of_aggregated, self.mix.bias)
        return aggregated, functional.leaky_relu(self.own(nodes), inplace=True), of_own

    def forward(self, neighbours: Tensor, nodes: Tensor, ids: Tensor) -> Tensor:
        return _with_ids(ids, *self.terms(self.message(neighbours), nodes))


def _with_ids(ids: Tensor, aggregated: Tensor, own: Tensor, weight: Tensor) -> Tensor:
    return functional.leaky_relu(torch.addmm(aggregated, own + ids, weight.T), inplace=True)
