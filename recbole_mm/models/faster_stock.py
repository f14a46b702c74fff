"""The two of RecBole's models that nearly every table has, with their own weights and scores but cheaper arithmetic."""

import numpy as np
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.general_recommender import ease, lightgcn
from scipy import sparse
from torch import Tensor, nn

from recbole_mm.blocks import graphs
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.options import Options


class LightGCN(lightgcn.LightGCN):
    """With our sparse product."""

    def get_norm_adj_mat(self) -> SparseMatrix:
        return graphs.adjacency(self.interaction_matrix.tocsr().sign())

    def forward(self) -> tuple[Tensor, ...]:
        nodes = graphs.propagate(self.norm_adj_matrix, self.get_ego_embeddings(), self.n_layers)
        return nodes.split([self.n_users, self.n_items])


class EASE(ease.EASE):
    """Inverts the smaller of the users' and the items' Gram matrices, by Woodbury's identity."""

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        GeneralRecommender.__init__(self, config, dataset)
        self.dummy_param = nn.Parameter(torch.zeros(1))
        pairs, penalty = dataset.inter_matrix(form="csr").astype(np.float32), config["reg_weight"]
        if pairs.shape[1] <= pairs.shape[0]:
            inverse = _ridge_inverse(pairs.T @ pairs, penalty)
        else:  # up to a factor, which cancels below
            transposed = SparseMatrix(pairs.T)
            inverse = transposed @ (transposed @ _ridge_inverse(pairs @ pairs.T, penalty)).T
            inverse.diagonal().sub_(1)
        weights = inverse.div_(-inverse.diagonal()).fill_diagonal_(0)
        self.interaction_matrix, self.item_similarity = pairs, np.asmatrix(weights.contiguous().numpy())
        self.other_parameter_name = ["interaction_matrix", "item_similarity"]


def _ridge_inverse(gram: sparse.spmatrix, penalty: float) -> Tensor:
    matrix = torch.from_numpy(gram.toarray())
    matrix.diagonal().add_(penalty)
    return torch.cholesky_inverse(torch.linalg.cholesky(matrix)).T  # symmetric, and now in the order of rows
