"""Writes into a run folder all that recommending and reporting need, so that the dataset may go."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from recbole_mm.blocks.histories import HistoryReader
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.content import ReadyVectors
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import frozen, previews
from recbole_mm.options import Options
from recbole_mm.registry import is_multi_modal
from recbole_mm.runs.arrays import pack_bytes, pack_sparse
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.scorers import LATEST, pack_scorer
from recbole_mm.runs.tensor_file import write_tensor_file
from recbole_mm.training import stock

_PLOTTED_ITEMS = 500


@torch.no_grad()
def write_snapshot(folder: RunFolder, config: Options, model: Any, parts: Sequence[MultiModalDataset]) -> Scorer | None:
    """Returns the model's scorer, if it has one."""
    train = parts[0]
    arrays: dict[str, Any] = {}
    for name, pairs in zip(("train", "valid", "test"), (part.pairs() for part in parts), strict=True):
        arrays |= pack_sparse(name, pairs)
    arrays |= pack_sparse("negative", train.matrix_of(train.negative_pairs)) | {"unlisted": train.unlisted()}
    ours = is_multi_modal(type(model))
    if isinstance(model, HistoryReader):
        model.look_back_on(parts[2].events_so_far)
        arrays |= {f"{LATEST}/{name}": array for name, array in pack_scorer(model.as_scorer(), folder).items()}
        model.look_back_on(parts[2].earlier_events)
    has_own = ours or isinstance(model, HistoryReader)
    scorer = model.as_scorer().cpu() if has_own else stock.confirmed_scorer(model, train.pairs())
    arrays["encodes_histories"] = ours and model.reads_histories
    if scorer:
        arrays |= pack_scorer(scorer, folder)
    _write_catalogue(folder, config, train, model.modality_vectors() if ours else {})
    write_tensor_file(folder.scores, arrays)
    return scorer


def _write_catalogue(
    folder: RunFolder, config: Options, dataset: MultiModalDataset, modalities: dict[str, torch.Tensor]
) -> None:
    content = dataset.content
    titles, photos = previews.of(content, dataset.item_num - 1, config)
    arrays: dict[str, Any] = pack_bytes("titles", [title.encode(errors="replace") for title in titles])
    arrays |= pack_bytes("photos", photos)
    for name, modality in content.items():
        arrays[f"kinds/{name}"] = modality.rows.shape[1] if isinstance(modality, ReadyVectors) else 0
        if features := frozen.features_at_hand(name, modality, config):
            # An encoder's vectors have unit length. Ready-made ones may have any scale, which needs float32.
            precision = torch.float32 if isinstance(modality, ReadyVectors) else torch.float16
            arrays[f"features/{name}"] = features.values.to(precision).numpy()
    if len(modalities) > 1:
        complete = np.flatnonzero(np.logical_and.reduce([modality.present for modality in content.values()]))
        sample = np.random.default_rng(0).permutation(complete)[:_PLOTTED_ITEMS]
        arrays |= {f"modalities/{name}": rows[sample].float().cpu().numpy() for name, rows in modalities.items()}
    write_tensor_file(folder.catalogue, arrays)
