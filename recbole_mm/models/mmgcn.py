"""MMGCN: "Multi-modal Graph Convolution Network for Personalized Recommendation of Micro-video",
Wei et al., ACM MM 2019.

    for each modality, X_0 = unit([P_m ; features]) and, with G the mean over neighbours and Z an ID table,
    X_l = lrelu(Aff([lrelu(G X_(l-1) W) | lrelu(Aff(X_(l-1))) + Z]))
    Y = the mean over modalities of the last X;  s(u, i) = <Y_u, Y_i>
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options


class MMGCN(MultiModalRecommender):
    """A graph convolution network for each modality, joined by one table of IDs."""

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        width, trainable = config["embedding_size"], config["trainable_tables"]
        pairs = dataset.pairs()
        self.to_users, self.to_items = (SparseMatrix(graphs.normalised(side, "row")) for side in (pairs, pairs.T))
        self.ids = layers.table(self.n_users + self.n_items, width, xavier="normal", trainable=trainable)
        self.branches = nn.ModuleList(
            _Branch(config, self.n_users, features, as_given=name == "text")
            for name, features in self.frozen_features(config, dataset).items()
        )

    def nodes(self) -> Tensor:
        ids = self.split(self.ids)
        return torch.stack([branch(self.to_users, self.to_items, ids) for branch in self.branches]).mean(0)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.nodes())

    def loss(self, batch: Batch) -> Tensor:
        loss = losses.bpr(*self.batch_rows(self.nodes(), batch))
        if self.config["reg_weight"]:
            users, positives, negatives = self.batch_rows(self.ids, batch)
            loss = loss + self.config["reg_weight"] * losses.mean_square(users, torch.cat([positives, negatives]))
        return loss


class _Branch(nn.Module):
    def __init__(self, config: Options, n_users: int, features: Tensor, *, as_given: bool) -> None:
        super().__init__()
        width, first = config["embedding_size"], features.shape[1] if as_given else config["latent_size"]
        self.users = layers.table(n_users, first, xavier="normal", trainable=config["trainable_tables"])
        self.items = layers.FeatureMap(features, nn.Identity() if as_given else nn.Linear(features.shape[1], first))
        self.layers = nn.ModuleList(
            _Layer(width if depth else first, width, None if depth else "normal") for depth in range(config["n_layers"])
        )

    def forward(self, to_users: SparseMatrix, to_items: SparseMatrix, ids: tuple[Tensor, Tensor]) -> Tensor:
        users, items = losses.unit(self.users), losses.unit(self.items())
        for layer in self.layers:
            # W is applied on the items' side of G both ways, as they are the fewer.
            message = layer.get_submodule("message")
            messages = to_users @ message(items), message(to_items @ users)
            users, items = map(layer, messages, (users, items), ids)
        return torch.cat([users, items])


class _Layer(nn.Module):
    def __init__(self, inputs: int, width: int, xavier: layers.Xavier | None) -> None:
        super().__init__()
        self.message = layers.affine(inputs, inputs, "normal", bias=False)
        self.own = layers.affine(inputs, width, "normal")
        self.mix = layers.affine(inputs + width, width, xavier)

    def forward(self, messages: Tensor, nodes: Tensor, ids: Tensor) -> Tensor:
        heard = functional.leaky_relu(messages, inplace=True)
        own = functional.leaky_relu(self.own(nodes), inplace=True) + ids
        # Aff([heard | own]) in two halves, which spares copying the wide one.
        of_heard, of_own = self.mix.weight.split([heard.shape[1], own.shape[1]], dim=1)
        return functional.leaky_relu(torch.addmm(functional.linear(own, of_own, self.mix.bias), heard, of_heard.T))
