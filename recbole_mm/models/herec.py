"""HERec: "Heterogeneous Information Network Embedding for Recommendation", Shi et al., IEEE TKDE 2019,
adapted from rating prediction to top-k ranking.

    g^p = frozen MetaPath2Vec embeddings of meta-path p;  f = sig(sum over p of w^p sig(Aff_p(g^p)))
    s(u, i) = <x_u, y_i> + <f_u, a_i> + <b_u, f_i>;  loss = BPR + lambda |free factors|^2
"""

import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import layers, losses, walks
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.attributes import item_attributes
from recbole_mm.model_options import ModelOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.options import Options


class HERecOptions(ModelOptions):
    embedding_size: Size
    user_fusion_size: Size  # of f_u
    item_fusion_size: Size  # of f_i
    reg_weight: Weight  # lambda
    path_size: Size  # of each meta-path's skip-gram vectors
    walk_count: Size  # from each node, in each of the skip-gram's two epochs
    step_count: Size  # times that a walk follows its path
    window_size: Size  # of the skip-gram


class HERec(MultiModalRecommender):
    """Matrix factorisation extended by fused embeddings of meta-paths through item attributes."""

    options: HERecOptions
    reads_fields = True

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        user_items, attributes = dataset.pairs(), item_attributes(config, dataset).values()
        item_users = user_items.T.tocsr()
        item_paths = [[values, values.T.tocsr()] for values in attributes]
        user_paths = [[user_items, *path, item_users] for path in [[], *item_paths]]
        width, user_width, item_width = options.embedding_size, options.user_fusion_size, options.item_fusion_size
        self.user_fusion = _Fusion(user_paths, user_width, options, config["seed"])
        self.item_fusion = _Fusion([[item_users, user_items], *item_paths], item_width, options, config["seed"])
        self.users = layers.table(self.n_users, width, item_width)  # x, b
        self.items = layers.table(self.n_items, width, user_width)  # y, a

    def rows(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """[x | b | f_u] and [y | f_i | a], whose product is the score."""
        free, width = self.items.index_select(0, items), self.options.embedding_size
        return (
            torch.cat([self.users.index_select(0, users), self.user_fusion(users)], dim=1),
            torch.cat([free[:, :width], self.item_fusion(items), free[:, width:]], dim=1),
        )

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.rows(*self.everyone())

    def loss(self, batch: Batch) -> Tensor:
        users, items = self.rows(batch.users, batch.items)
        penalty = losses.squared_norm(*batch.rows(self.users, self.items))
        return losses.bpr(users, *items.chunk(2)) + self.options.reg_weight * penalty


class _Fusion(nn.Module):
    embeddings: Tensor

    def __init__(self, paths: list[list[sparse.csr_matrix]], width: int, options: HERecOptions, seed: int) -> None:
        super().__init__()
        walking = {"walk_count": options.walk_count, "step_count": options.step_count, "window": options.window_size}
        vectors = [walks.meta_path_embeddings(path, options.path_size, seed=seed, **walking) for path in paths]
        # Saved with the weights, so a stored run keeps the embeddings that it was trained on.
        self.register_buffer("embeddings", torch.stack(vectors))
        self.maps = nn.Parameter(0.1 * torch.randn(len(paths), options.path_size, width))
        self.offsets = nn.Parameter(0.1 * torch.randn(len(paths), 1, width))
        self.weights = nn.Parameter(torch.full((len(paths), len(vectors[0]), 1), 1 / len(paths)))

    def forward(self, nodes: Tensor) -> Tensor:
        mapped = self.offsets.baddbmm(self.embeddings.index_select(1, nodes), self.maps).sigmoid()
        return (self.weights.index_select(1, nodes) * mapped).sum(0).sigmoid()
