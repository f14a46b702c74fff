"""Splits a checkpoint into named arrays and JSON, and puts it together again."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_TYPE = "__type__"
_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, bytes)}
_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
_IN_NUMPY = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_IN_NUMPY |= {torch.float16, torch.float32, torch.float64}


def flatten(state: Any) -> tuple[dict[str, np.ndarray], Any]:
    """The arrays, named by their paths as in `state_dict/ids`, and JSON that says where they belong."""
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any, path: str) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return {_TYPE: "float", "value": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, Tensor):
            return encode_tensor(value.detach().cpu(), path)
        if isinstance(value, dict):
            entries = {key: encode(entry, f"{path}/{key}") for key, entry in value.items()}
            if all(isinstance(key, str) and key != _TYPE for key in entries):
                return entries
            return {_TYPE: "dict", "value": [[encode(key, path), entry] for key, entry in entries.items()]}
        if isinstance(value, list):
            return [encode(entry, f"{path}/{place}") for place, entry in enumerate(value)]
        for name, kind in _SEQUENCES.items():
            if isinstance(value, kind):
                return {_TYPE: name, "value": encode(list(value), path)}
        if isinstance(value, torch.device | torch.dtype):
            return {_TYPE: type(value).__name__, "value": str(value)}
        raise TypeError(f"A checkpoint holds tensors and plain values, but {path[1:]} is a {type(value).__name__}.")

    def encode_tensor(tensor: Tensor, path: str) -> dict[str, Any]:
        if tensor.layout != torch.strided:
            entries = tensor.to_sparse().coalesce()
            kind = "sparse_csr" if tensor.layout == torch.sparse_csr else "sparse_coo"
            return {_TYPE: kind, "value": encode([entries.indices(), entries.values(), list(tensor.shape)], path)}
        name = path[1:]
        while name in arrays:  # as for the keys 1 and "1"
            name += "'"
        # A fused optimiser needs its state laid out in memory as the parameter is.
        strides = None if tensor.is_contiguous() else torch.empty_like(tensor, device="meta").stride()
        # A type that NumPy lacks, such as bfloat16, is stored as its bytes.
        arrays[name] = (
            tensor if tensor.dtype in _IN_NUMPY else tensor[..., None].contiguous().view(torch.uint8)
        ).numpy()
        return {_TYPE: "tensor", "value": [name, str(tensor.dtype), strides]}

    return arrays, encode(state, "")


def unflatten(arrays: Mapping[str, np.ndarray], values: Any, device: torch.device | str) -> Any:
    """The inverse of `flatten`. The tensors are copies, on `device`."""

    def decode(stored: Any) -> Any:
        if isinstance(stored, list):
            return list(map(decode, stored))
        if not isinstance(stored, dict):
            return stored
        if _TYPE not in stored:
            return {key: decode(entry) for key, entry in stored.items()}
        kind, value = stored[_TYPE], decode(stored["value"])
        match kind:
            case "tensor":
                return decode_tensor(*value)
            case "sparse_coo" | "sparse_csr":
                matrix = torch.sparse_coo_tensor(*value, check_invariants=True).coalesce()
                return matrix.to_sparse_csr() if kind == "sparse_csr" else matrix
            case "dtype":
                return _DTYPES[value]
        makers: dict[str, Any] = {"float": float, "dict": dict, "device": torch.device, **_SEQUENCES}
        return makers[kind](value)

    def decode_tensor(name: str, dtype: str, strides: list[int] | None) -> Tensor:
        tensor = torch.tensor(arrays[name], device=device)
        if _DTYPES[dtype] not in _IN_NUMPY:
            tensor = tensor.view(_DTYPES[dtype]).squeeze(-1)
        return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor) if strides else tensor

    return decode(values)
