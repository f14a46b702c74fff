"""The users of a held-out part who have no training row. They are evaluated on the lists that they would be served."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_mm.blocks.fold_in import FoldIn
from recbole_mm.blocks.histories import HistoryReader
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.registry import is_multi_modal
from recbole_mm.stock_sequential import is_sequential
from recbole_mm.training import stock


class ColdUsers:
    def __init__(self, model: Any, part: MultiModalDataset) -> None:
        self.model, self.part = model, part
        self.is_cold = part.train_pairs.getnnz(axis=1) == 0
        # A sequential model scores any user who has a history.
        self.is_rescored = part.earlier_events.lengths.numpy() == 0 if is_sequential(model) else self.is_cold

    @cached_property
    def scorer(self) -> Scorer:
        """Right for the cold users, and with one of our models for everyone."""
        train, history = self.part.train_pairs, self.part.history
        if is_multi_modal(type(self.model)) or isinstance(self.model, HistoryReader):
            return FoldIn(self.model.as_scorer(), train).cold_users(history)
        if history[self.is_cold].nnz and (scorer := stock.confirmed_scorer(self.model, train)):
            return FoldIn(scorer, train).cold_users(history)
        # Without vectors there is nothing to fold a history into.
        users, items = (torch.empty(count, 0) for count in train.shape)
        return FoldIn(Scorer(users, items), train).cold_users(train)

    def rescored(self, users: Tensor, scores: Tensor) -> Tensor:
        """`scores` has a row for each of `users`. The items that it masks stay masked."""
        numbers = users.cpu().numpy()
        if len(rows := np.flatnonzero(self.is_rescored[numbers])):
            scores[rows] = self.scorer.scores(numbers[rows]).to(scores).masked_fill(scores[rows].isinf(), -torch.inf)
        return scores

    def counts(self) -> dict[str, int]:
        tested = self.is_cold & (self.part.pairs().getnnz(axis=1) > 0)
        popular = 0
        if tested.any():
            tested &= self.scorer.untrained_users(self.part.train_pairs)
            popular = (
                int(self.scorer.popularity.users[tested & self.is_rescored].sum()) if self.scorer.popularity else 0
            )
        return {"folded_in": int(tested.sum()) - popular, "popular": popular}
