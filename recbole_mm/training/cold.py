"""Tests a model on items that it has never seen, by the path that serves new items."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.evaluator import Evaluator
from scipy import sparse

from dataset_converters.errors import InputError
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.encoders import frozen
from recbole_mm.models.trained import Trained, with_new_items
from recbole_mm.training.ranking import hit_table, user_metrics


@dataclass(frozen=True)
class ColdTest:
    per_user: dict[str, Any]
    chance: dict[str, float]

    @property
    def means(self) -> dict[str, float]:
        return {name: round(float(values.mean()), 4) for name, values in self.per_user.items() if "@" in name}


def chance_recall(config: Any, candidates: np.ndarray) -> dict[str, float]:
    """What a random order of each user's candidates would reach."""
    return {f"recall@{k}": round(float(np.minimum(k / candidates, 1).mean()), 4) for k in config["topk"]}


def cold_tests(
    config: Any, model: Any, scorer: Scorer, train: MultiModalDataset, test: MultiModalDataset
) -> dict[str, ColdTest]:
    """`cold` ranks the cold items among themselves, and `mixed` together with the catalogue."""
    new, pairs, n_warm = train.cold_items(), train.pairs(), train.item_num
    trained = Trained(
        config,
        {name: value.cpu() if torch.is_tensor(value) else value for name, value in model.state_dict().items()},
        scorer,
        pairs,
        lambda: frozen.all_features(train.required_content(), config),
    )
    scorer = with_new_items(type(model), trained, new)
    users, items = (
        pd.Index(ids).get_indexer(train.cold_pairs[field])
        for ids, field in ((train.user_ids, train.uid_field), (new.ids, train.iid_field))
    )
    known = users >= 0
    shape = len(scorer.users), len(scorer.items)
    relevant = sparse.csr_matrix((np.ones(known.sum()), (users[known] + 1, items[known] + n_warm)), shape)
    rows = np.flatnonzero(relevant.getnnz(axis=1) * pairs.getnnz(axis=1))
    k = max(config["topk"])
    if not len(rows) or len(new.ids) < k:
        raise InputError(f"cold_share leaves {len(new.ids)} cold items and {len(rows)} users to test. Raise it.")
    hidden = sum((part.pairs() for part in test.hidden_parts), sparse.csr_matrix(pairs.shape))
    tests = {}
    for name, barred in (("cold", torch.arange(n_warm)), ("mixed", torch.arange(1))):
        blocks = (rows[block] for block in scorer.blocks(len(rows)))
        top = torch.cat([scorer.best(block, hidden[block], k, barred)[0] for block in blocks])
        metrics = user_metrics(hit_table(relevant[rows], top), Evaluator(config))
        candidates = len(new.ids) + (name == "mixed") * (n_warm - 1 - hidden.getnnz(axis=1)[rows])
        per_user = {"user_id": np.array(train.user_ids)[rows - 1], **metrics}
        tests[name] = ColdTest(per_user, chance_recall(config, candidates))
    return tests
