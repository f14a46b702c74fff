"""Multi-modal recommendation for RecBole. Importing this package plugs it in, and loads nothing heavy."""

import importlib
from typing import TYPE_CHECKING, Any

from dataset_converters.errors import InputError
from recbole_mm import plugin
from recbole_mm.registry import register

if TYPE_CHECKING:
    from recbole_mm.models.base import MultiModalRecommender
    from recbole_mm.training.run import resume, train

__version__ = "0.1.0"
__all__ = ["InputError", "MultiModalRecommender", "register", "resume", "train"]

_HEAVY = {"MultiModalRecommender": "models.base", "resume": "training.run", "train": "training.run"}


def __getattr__(name: str) -> Any:
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HEAVY[name]}"), name)


plugin.install()
