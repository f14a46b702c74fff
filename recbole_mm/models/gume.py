"""GUME: "Graphs and User Modalities Enhancement for Long-Tail Multimodal Recommendation", Lin et al., 2024.
It is MGCN on a user-item graph G that also links items which are neighbours in every modality. The loss gains:

    E = the mean over modalities of LightGCN([P_m ; J_m]) on G;  z(x) = x with noise
    gamma (InfoNCE(E_u, D_u) + InfoNCE(z(D_u), z(D_u)) + InfoNCE(z(E_u), z(E_u)))
    + alpha x the gaps in mean and variance between the H_m + mu |E_i|^2
"""

from functools import partial, reduce

import torch
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import graphs, layers, losses, moments
from recbole_mm.blocks.noise import perturbed
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import content_neighbours
from recbole_mm.model_options import Positive, Weight
from recbole_mm.models.base import Batch
from recbole_mm.models.mgcn import MGCN, MGCNOptions
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class GUMEOptions(MGCNOptions):
    user_contrastive_weight: Weight  # gamma
    user_temperature: Positive
    noise_length: Weight  # of the noise in z
    alignment_weight: Weight  # alpha
    interest_reg_weight: Weight  # mu


class GUME(MGCN):
    """MGCN with links between similar items in its graph, and contrasts of each user's interests in content."""

    options: GUMEOptions
    id_tables = IdTables(users=["interests"], nodes=["ids"])

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        pairs, features = dataset.pairs(), self.project.features()
        graph = sparse.bmat([[None, pairs], [pairs.T, self.common_neighbours(features)]])
        graph = graphs.normalised(graph, "symmetric")
        self.graph, self.to_users = SparseMatrix(graph), SparseMatrix(graph[: self.n_users, self.n_users :])
        # The P_m enter only by their mean, so they all get one gradient, and one table can stand for them.
        tables: list[Tensor] = [layers.table(self.n_users, self.options.embedding_size) for _ in features]
        self.interests = nn.Parameter(reduce(torch.add, tables) / len(tables))

    def common_neighbours(self, features: list[Tensor]) -> sparse.csr_matrix:
        """A single modality has no other to confirm its neighbours, and gives no links."""
        if len(features) == 1:
            return sparse.csr_matrix((self.n_items, self.n_items))
        lists = (content_neighbours(rows.detach(), self.options.knn_k, self.config) for rows in features)
        common = reduce(sparse.csr_matrix.multiply, (found.graph(weighted=False) for found in lists))
        return common - sparse.diags(common.diagonal())

    def alignment(self, spread: list[Tensor]) -> Tensor:
        views = (torch.cat([moments.row_sums(self.to_users @ rows), moments.row_sums(rows)], dim=1) for rows in spread)
        return moments.gaps(views, self.options.embedding_size).mean()

    def loss(self, batch: Batch) -> Tensor:
        options, spread = self.options, self.spread_views()
        users, items = distinct(batch.users), distinct(batch.items)
        behaviour, side = self.encode(users.ids, items.ids, spread)
        start = torch.cat([self.interests, reduce(torch.add, spread) / len(spread)])
        rows, sizes = torch.cat([users.ids, batch.positives + self.n_users]), [len(users.ids), len(batch.positives)]
        of_users, of_items = graphs.propagate(self.graph, start, options.n_layers).index_select(0, rows).split(sizes)
        explicit, noisy = side[: len(users.ids)], partial(perturbed, length=options.noise_length)
        views = (of_users, explicit), (noisy(explicit), noisy(explicit)), (noisy(of_users), noisy(of_users))
        contrast = sum(
            losses.info_nce(one, other, options.user_temperature, counts=users.counts) for one, other in views
        )
        loss = self.encoded_loss(users, items, behaviour, side) + options.user_contrastive_weight * contrast
        if len(spread) > 1:
            loss = loss + options.alignment_weight * self.alignment(spread)
        return loss + options.interest_reg_weight * losses.squared_norm(of_items)
