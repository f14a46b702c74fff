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
from recbole_mm.data import masks
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import frozen
from recbole_mm.models.trained import Trained, with_new_items
from recbole_mm.training.ranking import hit_table, means, user_metrics


@dataclass(frozen=True)
class ColdTest:
    per_user: dict[str, Any]
    means: dict[str, float]
    chance: dict[str, float]


def chance_recall(config: Any, candidates: np.ndarray) -> dict[str, float]:
    """What a random order of each user's candidates would reach."""
    return {f"recall@{k}": round(float(np.minimum(k / candidates, 1).mean()), 4) for k in config["topk"]}


def cold_targets(config: Any, train: MultiModalDataset) -> sparse.csr_matrix:
    """The users x cold items to find. Users without training rows are left out, as they have no vector."""
    ids = sorted(set(train.cold_pairs[train.iid_field]))
    users, items = (
        pd.Index(known).get_indexer(train.cold_pairs[field])
        for known, field in ((train.user_ids, train.uid_field), (ids, train.iid_field))
    )
    tested = train.train_pairs.getnnz(axis=1)[users + 1] > 0
    if not tested.any() or len(ids) < max(config["topk"]):
        raise InputError(
            f"cold_share leaves {len(ids)} cold items and {len(set(users[tested]))} users to test, "
            f"and topk is {max(config['topk'])}. Raise cold_share."
        )
    return sparse.csr_matrix((np.ones(tested.sum()), (users[tested] + 1, items[tested])), (train.user_num, len(ids)))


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
    relevant = sparse.hstack([sparse.csr_matrix(pairs.shape), cold_targets(config, train)], format="csr")
    rows, k = np.flatnonzero(relevant.getnnz(axis=1)), max(config["topk"])
    hidden = masks.mask(test.history, test.pairs(), config)
    tests = {}
    for name, masked in (("cold", torch.arange(n_warm)), ("mixed", torch.arange(1))):
        blocks = (rows[block] for block in scorer.blocks(len(rows)))
        top = torch.cat([scorer.best(block, hidden[block], k, masked)[0] for block in blocks])
        metrics = user_metrics(hit_table(relevant[rows], top), Evaluator(config))
        candidates = len(new.ids) + (name == "mixed") * (n_warm - 1 - hidden.getnnz(axis=1)[rows])
        per_user = {"user_id": np.array(train.user_ids)[rows - 1], **metrics}
        tests[name] = ColdTest(per_user, means(per_user, config), chance_recall(config, candidates))
    return tests
