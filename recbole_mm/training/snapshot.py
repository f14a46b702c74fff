"""Writes into a run folder all that recommending and reporting need, so that the dataset may go."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse

from dataset_converters.tables.times import DAY, are_dates
from recbole_mm.blocks import backend
from recbole_mm.blocks.events import UserEvents
from recbole_mm.blocks.fold_in import FoldIn, user_spread
from recbole_mm.blocks.histories import Histories, HistoryReader
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.content import ReadyVectors, vector_width
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.filter_fields import filter_fields
from recbole_mm.features import frozen, previews
from recbole_mm.models.history import HistoryRecommender
from recbole_mm.options import Options
from recbole_mm.registry import is_multi_modal
from recbole_mm.runs.arrays import pack_bytes, pack_sparse
from recbole_mm.runs.field_index import pack_fields
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.scorers import LATEST, pack_scorer
from recbole_mm.runs.tensor_file import write_tensor_file
from recbole_mm.training import stock

_PLOTTED_ITEMS = 500
_TREND_DAYS = 14.0


@torch.no_grad()
def write_snapshot(folder: RunFolder, config: Options, model: Any, parts: Sequence[MultiModalDataset]) -> Scorer | None:
    """Returns the model's scorer, if it has one."""
    train, train_pairs = parts[0], parts[0].pairs()
    arrays: dict[str, Any] = {}
    for name, pairs in zip(("train", "valid", "test"), (part.pairs() for part in parts), strict=True):
        arrays |= pack_sparse(name, pairs)
    arrays |= pack_sparse("negative", train.matrix_of(train.negative_pairs)) | {"unlisted": train.unlisted()}
    scorer: Scorer | None
    ours = is_multi_modal(type(model))
    arrays["encodes_histories"] = ours and model.reads_histories
    if isinstance(model, HistoryReader):
        scorer, tested = _looking_back(model, parts[2].earlier_events, folder, train_pairs)
        arrays |= tested
        trend = _trend(parts[2].events_so_far, train.item_num)
        if len(parts[2].events.items):
            latest = _looking_back(model, parts[2].events_so_far, folder, train_pairs)[1] | trend
            arrays |= {f"{LATEST}/{name}": array for name, array in latest.items()}
        else:  # as after a refit, one scorer knows it all
            arrays |= trend
    elif scorer := model.as_scorer().cpu() if ours else stock.confirmed_scorer(model, train_pairs):
        arrays |= pack_scorer(scorer, folder) | _fitted_maps(scorer, train_pairs)
    _write_catalogue(folder, config, train, model.modality_vectors() if ours else {})
    write_tensor_file(folder.scores, arrays)
    return scorer


def _looking_back(
    model: HistoryReader, events: Histories, folder: RunFolder, train: sparse.csr_matrix
) -> tuple[Scorer, dict[str, Any]]:
    """The scorer of a model that knows these events, and its arrays."""
    model.look_back_on(events)
    scorer = model.as_scorer().cpu()
    return scorer, pack_scorer(scorer, folder) | _fitted_maps(scorer, train) | _events(model, scorer, events)


def _fitted_maps(scorer: Scorer, train: sparse.csr_matrix) -> dict[str, np.ndarray]:
    """What serving would otherwise fit over all users at each start."""
    scorer = scorer.converted(backend.to_numpy)
    if not scorer.items.shape[1] or not (np.isfinite(scorer.users).all() and np.isfinite(scorer.items).all()):
        return {}
    return {"fold_in": FoldIn(scorer, train).to_user, "user_spread": user_spread(scorer, train)}


def _events(model: Any, scorer: Scorer, histories: Histories) -> dict[str, np.ndarray]:
    """The events that a known user's new ones continue, as far back as the model reads."""
    events = UserEvents(*(part.cpu().numpy() for part in histories))
    if isinstance(model, HistoryRecommender):
        events = events.latest(model.options.history_length)
    elif not scorer.ranks_repeats:
        return {}
    events = events._replace(items=events.items.astype(np.int32))
    return {f"events/{name}": array for name, array in events._asdict().items()}


def _trend(histories: Histories, n_items: int) -> dict[str, np.ndarray]:
    """Each item's events, counted less as they age."""
    items, times = histories.items.cpu().numpy(), histories.times.cpu().numpy()
    if not are_dates(times):
        return {}
    return {"trend": np.bincount(items, np.exp((times - times.max()) / (_TREND_DAYS * DAY)), n_items)}


def _write_catalogue(
    folder: RunFolder, config: Options, dataset: MultiModalDataset, modalities: dict[str, torch.Tensor]
) -> None:
    content = dataset.content
    titles, photos = previews.of(content, dataset.item_num - 1, config)
    arrays: dict[str, Any] = pack_bytes("titles", [title.encode(errors="replace") for title in titles])
    arrays |= pack_bytes("photos", photos) | pack_fields(filter_fields(config, dataset.item_ids))
    for name, modality in content.items():
        arrays[f"kinds/{name}"] = vector_width(modality)
        if features := frozen.features_at_hand(name, modality, config):
            # An encoder's vectors have unit length. Ready-made ones may have any scale, which needs float32.
            precision = torch.float32 if isinstance(modality, ReadyVectors) else torch.float16
            arrays[f"features/{name}"] = features.values.to(precision).numpy()
    if len(modalities) > 1:
        complete = np.flatnonzero(np.logical_and.reduce([modality.present for modality in content.values()]))
        sample = np.random.default_rng(0).permutation(complete)[:_PLOTTED_ITEMS]
        arrays |= {f"modalities/{name}": rows[sample].float().cpu().numpy() for name, rows in modalities.items()}
    write_tensor_file(folder.catalogue, arrays)
