"""The state of every random generator that training draws from, so that a resumed run goes on as it would have."""

import random
from typing import Any

import numpy as np
import torch


def capture(loader: Any, device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state(legacy=True)
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys, np.int64), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if device.type == "cuda" else [],  # asking would start CUDA
        "loader": loader.generator.get_state() if hasattr(loader, "generator") else None,
    }


def restore(state: dict[str, Any], loader: Any, device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].cpu())
    if device.type == "cuda":
        torch.cuda.set_rng_state_all([each.cpu() for each in state["cuda"][: torch.cuda.device_count()]])
    if state["loader"] is not None:
        loader.generator.set_state(state["loader"].cpu())
