"""A scorer as the named arrays of a run's scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dataset_converters.errors import InputError
from recbole_mm.blocks import backend
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.runs.arrays import pack_sparse, unpack_sparse
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.tensor_file import TensorFile, checksum, is_tensor_file


def pack_scorer(scorer: Scorer, folder: RunFolder) -> dict[str, Any]:
    arrays = {"users": backend.to_numpy(scorer.users), "items": backend.to_numpy(scorer.items), "stock": scorer.stock}
    if scorer.profiled is not None:
        arrays["profiled"] = scorer.profiled
    if scorer.similarities is None:
        return arrays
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
    return Scorer(arrays["users"], arrays["items"], train, similarities, stock, profiled)


def not_of_this_run(folder: RunFolder) -> InputError:
    return InputError(f"{folder.best} is missing, or is not of this run. Put the right file back, or train again.")


def _weight_with(wanted: str, folder: RunFolder) -> np.ndarray | None:
    if not folder.best.exists() or not is_tensor_file(folder.best):
        return None
    weights = TensorFile(folder.best)
    return next((weights[name] for name, stored in weights.checksums.items() if stored == wanted), None)
