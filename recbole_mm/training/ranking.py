"""Full-ranking evaluation in blocks of users. It gives RecBole's Evaluator what RecBole's Collector would."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.evaluator import Evaluator
from recbole.evaluator.base_metric import TopkMetric
from scipy import sparse
from torch import Tensor

from dataset_converters.errors import InputError
from recbole_mm.blocks import processes
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data import masks
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.options import Options
from recbole_mm.training.batches import contains

_MIN_BLOCK = 16  # fewer users than this make the product slow


class Block(NamedTuple):
    """In the order of a batch from RecBole's FullSortEvalDataLoader."""

    users: Interaction
    hidden: tuple[Tensor, Tensor]
    relevant_rows: Tensor
    relevant_items: Tensor


class Ranking:
    """The users of one part of the split, with their held-out items and the items to hide from them."""

    def __init__(self, config: Options, dataset: MultiModalDataset, unmasked: sparse.csr_matrix | None = None) -> None:
        """With `unmasked`, those pairs are sought in place of the part's own, and nothing is hidden."""
        self.dataset = self._dataset = dataset
        relevant, known = (dataset.pairs(), dataset.history) if unmasked is None else (unmasked, unmasked)
        self.users = np.flatnonzero(relevant.getnnz(axis=1))
        self.relevant = relevant[self.users]
        self.hidden = masks.mask(known, relevant, config)[self.users]
        self.candidates = dataset.item_num - 1 - self.hidden.getnnz(axis=1)
        if max(config["topk"]) >= dataset.item_num:
            raise InputError(
                f"topk {max(config['topk'])} is more than the {dataset.item_num - 1} items. Lower it, as in --topk=5."
            )
        self.config, self.block_size = config, max(config["eval_batch_size"] // dataset.item_num, _MIN_BLOCK)

    def __len__(self) -> int:
        return -(-len(self.users) // self.block_size)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._blocks)

    @cached_property
    def _blocks(self) -> list[Block]:
        return list(self._make_blocks())

    def _make_blocks(self) -> Iterator[Block]:
        dataset = self.dataset
        for rows in (slice(start, start + self.block_size) for start in range(0, len(self.users), self.block_size)):
            users = dataset.join(Interaction({dataset.uid_field: torch.from_numpy(self.users[rows])}))
            yield Block(users, _coordinates(self.hidden[rows]), *_coordinates(self.relevant[rows]))

    def lists(self, scorer: Scorer, k: int) -> Tensor:
        """Each user's best items. The processes share the blocks."""
        padding = torch.arange(1, device=scorer.items.device)
        top_items = padding.new_zeros(len(self.users), k)
        for rows in scorer.blocks(len(self.users), self.config["eval_batch_size"])[
            processes.rank() :: processes.count()
        ]:
            top_items[rows] = scorer.best(self.users[rows], self.hidden[rows], k, padding)[0]
        return processes.summed(top_items)

    def per_user(self, top_items: Tensor, evaluator: Evaluator) -> dict[str, Any]:
        """Each user's id, list and metrics. The means of the metrics are the reported figures."""
        lists = {"user_id": np.array(self.dataset.user_ids)[self.users - 1], "top_items": top_items.int().numpy() - 1}
        return lists | user_metrics(hit_table(self.relevant, top_items), evaluator)


def hits_in(relevant: sparse.csr_matrix, top_items: np.ndarray) -> np.ndarray:
    rows = np.arange(len(top_items)).repeat(top_items.shape[1])
    return contains(relevant, rows, top_items.ravel()).reshape(top_items.shape)


def hit_table(relevant: sparse.csr_matrix, top_items: Tensor) -> np.ndarray:
    """RecBole's `rec.topk`: whether each rank is a hit, then the user's number of held-out items."""
    return np.column_stack([hits_in(relevant, top_items.numpy()), relevant.getnnz(axis=1)])


def user_metrics(hits: np.ndarray, evaluator: Evaluator) -> dict[str, np.ndarray]:
    given = hits[:, :-1].astype(bool), hits[:, -1]
    table: dict[str, np.ndarray] = {}
    for name, metric in evaluator.metric_class.items():
        if isinstance(metric, TopkMetric):
            values = metric.metric_info(*given[: len(inspect.signature(metric.metric_info).parameters)])
            table |= {f"{name}@{k}": values[:, k - 1] for k in metric.topk}
    return table


def means(per_user: dict[str, Any], config: Options) -> dict[str, float]:
    places = config["metric_decimal_place"]
    return {name: round(float(values.mean()), places) for name, values in per_user.items() if "@" in name}


def _coordinates(matrix: sparse.csr_matrix) -> tuple[Tensor, Tensor]:
    """On the CPU, where models such as EASE leave their scores even if there is a GPU."""
    rows, columns = (torch.tensor(axis, dtype=torch.long) for axis in matrix.nonzero())
    return rows, columns
