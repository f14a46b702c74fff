"""MoHINRec: "Motif Enhanced Recommendation over Heterogeneous Information Network", Zhao et al., CIKM 2019,
adapted from rating prediction on a trust graph to top-k ranking on graphs of items.

    W = each item's nearest by one attribute, or by shared users;  K = W's counts of one triangle motif
    C = log(1 + R ((1 - alpha) W + alpha K));  p_u, q_i = the frozen SVD factors of R and of each C, side by side
    s(u, i) = a factorisation machine on [p_u | q_i];  loss = BPR, with a group lasso step on each matrix's weights
"""

from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from recbole_mm.blocks import losses, neighbours
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.attributes import item_attributes
from recbole_mm.model_options import ModelOptions, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.mohinrec.motifs import MOTIFS, motif_counts
from recbole_mm.options import Options

_TIE_BREAK = 1e-3


class MoHINRecOptions(ModelOptions):
    embedding_size: Size  # the rank of the factorisation machine
    factor_size: Size  # the rank of each matrix's SVD
    motif: Annotated[int, Field(ge=min(MOTIFS), le=max(MOTIFS))]  # as the paper numbers them
    motif_share: Share  # alpha
    knn_k: Size
    path_count: Size  # items kept for each user
    reg_weight: Weight  # of the group lasso


class MoHINRec(MultiModalRecommender):
    """A factorisation machine over factors of motif-weighted paths through item attributes."""

    options: MoHINRecOptions
    reads_fields = True
    user_factors: Tensor
    item_factors: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        pairs, share = dataset.pairs(), options.motif_share
        item_users, matrices = normalize(pairs.T.tocsr()), [pairs]
        for values in [None, *item_attributes(config, dataset).values()]:
            scores = partial(_similarities, item_users, None if values is None else normalize(values))
            graph = neighbours.best(scores, self.n_items, options.knn_k).graph(weighted=False)
            paths = pairs @ ((1 - share) * graph + share * motif_counts(graph, options.motif))
            rows, _, columns, counts = neighbours.ranked(paths, options.path_count)
            matrices.append(sparse.csr_matrix((np.log1p(counts), (rows, columns)), pairs.shape))
        rank = min(options.factor_size, *pairs.shape)
        users, items = zip(*(_factors(matrix, rank, config["seed"]) for matrix in matrices), strict=True)
        self.register_buffer("user_factors", torch.cat(users, dim=1))
        self.register_buffer("item_factors", torch.cat(items, dim=1))
        # Sides x matrices x factors x (w, then V). A user's own terms change no ranking, so its w stays zero.
        start = torch.randn(len(matrices), rank, 1 + options.embedding_size) * 0.01
        start[..., 0] = 0
        self.machine = nn.Parameter(start.repeat(2, 1, 1, 1))

    def rows(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """[1 | p V_p] and [the item's own terms | q V_q]."""
        for_users, for_items = self.machine.flatten(1, 2)
        user_terms, factors = self.user_factors[users] @ for_users[:, 1:], self.item_factors[items]
        linear, traits = (factors @ for_items).tensor_split([1], dim=1)
        own = traits.square().sum(1, keepdim=True) - factors.square() @ for_items[:, 1:].square().sum(1, keepdim=True)
        return nn.functional.pad(user_terms, (1, 0), value=1), torch.cat([linear + own / 2, traits], dim=1)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.rows(*self.everyone())

    def loss(self, batch: Batch) -> Tensor:
        users, items = self.rows(batch.users, batch.items)
        return losses.bpr(users, *items.chunk(2))

    @torch.no_grad()
    def after_step(self) -> None:
        for group in self.machine.tensor_split([1], dim=3):
            lengths = group.norm(dim=(2, 3), keepdim=True).clamp(min=1e-12)
            group.mul_((1 - self.config["learning_rate"] * self.options.reg_weight / lengths).relu())


def _similarities(item_users: sparse.csr_matrix, values: sparse.csr_matrix | None, rows: slice) -> Tensor:
    scores = (item_users[rows] @ item_users.T).toarray()
    if values is not None:
        alike = (values[rows] @ values.T).toarray()
        scores = (alike + _TIE_BREAK * scores) * (alike > 0)
    block = torch.from_numpy(scores)
    block.diagonal(rows.start).zero_()
    return block.masked_fill_(block == 0, -torch.inf)


def _factors(matrix: sparse.csr_matrix, rank: int, seed: int) -> tuple[Tensor, Tensor]:
    """Scaled to rows of about unit length, so that one learning rate suits every matrix."""
    left, strengths, right = randomized_svd(matrix, rank, random_state=seed)
    shares = strengths / (strengths.sum() + 1e-12)
    users, items = (torch.tensor(side * np.sqrt(shares * len(side))).float() for side in (left, right.T))
    return users, items
