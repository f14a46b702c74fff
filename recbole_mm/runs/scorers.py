"""A scorer as the named arrays of a run's scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dataset_converters.errors import InputError
from recbole_mm.blocks import backend
from recbole_mm.blocks.reranking import Ranker, Reranked, Statistics, Timeline
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.runs.arrays import pack_sparse, unpack_sparse
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.tensor_file import TensorFile, checksum, is_tensor_file

LATEST = "latest"  # a model that reads histories has a second scorer under this name, which knows the test's events too
_RERANKED = {"timeline": Timeline, "statistics": Statistics, "ranker": Ranker}


def pack_scorer(scorer: Scorer, folder: RunFolder) -> dict[str, Any]:
    arrays = {"users": backend.to_numpy(scorer.users), "items": backend.to_numpy(scorer.items), "stock": scorer.stock}
    if scorer.profiled is not None:
        arrays["profiled"] = scorer.profiled
    if isinstance(scorer, Reranked):
        return arrays | _pack_tuples(scorer) | {"candidate_count": scorer.candidate_count}
    if scorer.similarities is None:
        return arrays
    if scorer.ranks_repeats:
        arrays |= pack_sparse("histories", scorer.histories)
    if sparse.issparse(scorer.similarities):
        return arrays | pack_sparse("similarities", scorer.similarities)
    # A dense matrix, such as EASE's, is too large to keep twice. If the weights hold it, its checksum finds it there.
    wanted = checksum(scorer.similarities)
    if _weight_with(wanted, folder) is None:
        return arrays | {"similarities": scorer.similarities}
    return arrays | {"similarities_checksum": np.frombuffer(wanted.encode(), np.uint8)}


def unpack_scorer(arrays: Mapping[str, np.ndarray], train: sparse.csr_matrix, folder: RunFolder) -> Scorer:
    similarities = arrays.get("similarities")
    if "similarities/data" in arrays:
        similarities = unpack_sparse(arrays, "similarities")
    elif "similarities_checksum" in arrays:
        similarities = _weight_with(arrays["similarities_checksum"].tobytes().decode(), folder)
        if similarities is None:
            raise not_of_this_run(folder)
    stock, profiled = bool(arrays.get("stock")), arrays.get("profiled")
    if "candidate_count" in arrays:
        parts: dict[str, Any] = {name: _unpack_tuple(arrays, name, kind) for name, kind in _RERANKED.items()}
        count = int(arrays["candidate_count"].item())
        return Reranked(arrays["users"], arrays["items"], profiled=profiled, candidate_count=count, **parts)
    histories = unpack_sparse(arrays, "histories") if "histories/data" in arrays else train
    return Scorer(arrays["users"], arrays["items"], histories, similarities, stock, profiled)


def _pack_tuples(scorer: Reranked) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    parts: tuple[Any, ...] = scorer.timeline, scorer.statistics, scorer.ranker
    for part, values in zip(_RERANKED, parts, strict=True):
        for name, array in values._asdict().items():
            arrays |= pack_sparse(f"{part}/{name}", array) if sparse.issparse(array) else {f"{part}/{name}": array}
    return arrays


def _unpack_tuple(arrays: Mapping[str, np.ndarray], part: str, kind: Any) -> Any:
    names = (f"{part}/{field}" for field in kind._fields)
    return kind(*(arrays[name] if name in arrays else unpack_sparse(arrays, name) for name in names))


def not_of_this_run(folder: RunFolder) -> InputError:
    return InputError(f"{folder.best} is missing, or is not of this run. Put the right file back, or train again.")


def _weight_with(wanted: str, folder: RunFolder) -> np.ndarray | None:
    if not folder.best.exists() or not is_tensor_file(folder.best):
        return None
    weights = TensorFile(folder.best)
    return next((weights[name] for name, stored in weights.checksums.items() if stored == wanted), None)
