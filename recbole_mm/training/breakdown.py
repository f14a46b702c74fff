"""Further figures of a test on later events: known and new users apart, new items, and repeats."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from recbole_mm.training.loop import TrainingLoop
from recbole_mm.training.ranking import Ranking, hit_table, user_metrics


def breakdown(trainer: TrainingLoop, test: Ranking) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name of each view that has users, with each user's metrics. `test` was just evaluated."""
    part = test.dataset
    if part.split_order == "random":
        return
    earlier = part.earlier_events.pairs(part.item_num)
    known_users, known_items = (sparse.diags((earlier.getnnz(axis=axis) > 0).astype(np.float32)) for axis in (1, 0))
    first_time, sought = part.pairs(), known_users @ part.events.pairs(part.item_num)
    of_known = known_users @ first_time
    views = {"new_items": (test, trainer.top_items, first_time - first_time @ known_items)}
    if (of_known != first_time).nnz:
        views["known_users"] = test, trainer.top_items, of_known
        views["new_users"] = test, trainer.top_items, first_time - of_known
    repeats = sought.multiply(earlier).count_nonzero() > 0
    if repeats or part.split_order == "user":  # published leave-one-out figures often hide nothing
        unmasked = Ranking(trainer.config, part, sparse.csr_matrix(sought > 0, dtype=np.float32))
        views["with_repeats" if repeats else "unmasked"] = unmasked, trainer.lists_for(unmasked), sought
    for name, (ranking, top_items, relevant) in views.items():
        if relevant.count_nonzero():
            yield name, _per_user(trainer, ranking, top_items, sparse.csr_matrix(relevant > 0)[ranking.users])


def _per_user(trainer: TrainingLoop, ranking: Ranking, lists: Tensor, relevant: sparse.csr_matrix) -> dict[str, Any]:
    rows = np.flatnonzero(relevant.getnnz(axis=1))
    metrics = user_metrics(hit_table(relevant[rows], lists[rows]), trainer.evaluator)
    return {"user_id": np.array(ranking.dataset.user_ids)[ranking.users[rows] - 1], **metrics}
