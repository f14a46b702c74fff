"""Reads the scores of RecBole's own models from their checkpoints, where they are plain products."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy import sparse

from recbole_mm.blocks.scorer import Scorer
from recbole_mm.stock_sequential import is_sequential

_PROBES = 16


def stock_scorer(state: dict[str, Any], pairs: sparse.csr_matrix) -> Scorer | None:
    """A guess from the names of the weights, which `confirmed_scorer` checks."""
    weights = state["state_dict"] | (state["other_parameter"] or {})
    for names in (("restore_user_e", "restore_item_e"), ("user_embedding.weight", "item_embedding.weight")):
        users, items = (weights.get(name) for name in names)
        if users is not None and items is not None and users.shape[1] == items.shape[1]:
            return Scorer(users.detach().cpu(), items.detach().cpu(), stock=True)
    if "item_cnt" in weights:
        return Scorer(torch.ones(pairs.shape[0], 1), (weights["item_cnt"] / weights["max_cnt"]).cpu(), stock=True)
    similarities = weights.get("item_similarity", weights.get("w"))
    if similarities is None or similarities.shape != (pairs.shape[1],) * 2:
        return None
    users, items = (torch.empty(count, 0) for count in pairs.shape)
    return Scorer(
        users, items, pairs, similarities.tocsr() if sparse.issparse(similarities) else np.asarray(similarities), True
    )


@torch.no_grad()
def confirmed_scorer(model: Any, pairs: sparse.csr_matrix) -> Scorer | None:
    """None if the model's scores are no product of its weights."""
    if is_sequential(model):  # some have a table of users, but it is only a part of their scores
        return None
    rows = np.linspace(1, pairs.shape[0] - 1, _PROBES).astype(np.int64)
    try:
        own = model.eval().full_sort_predict(Interaction({model.USER_ID: torch.from_numpy(rows)}).to(model.device))
    except (NotImplementedError, AttributeError):
        return None
    # Read only now, as graph models keep their final vectors when they predict.
    scorer = stock_scorer({"state_dict": model.state_dict(), "other_parameter": model.other_parameter()}, pairs)
    own = own.view(len(rows), -1).float().cpu()
    return scorer if scorer and torch.allclose(own, scorer.scores(rows), rtol=1e-4, atol=1e-5) else None
