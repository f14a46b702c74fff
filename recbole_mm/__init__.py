"""Multi-modal recommendation for RecBole. Importing this package plugs it in, and loads nothing heavy."""

import importlib
from typing import TYPE_CHECKING, Any

from dataset_converters.errors import InputError
from recbole_mm import plugin
from recbole_mm.registry import register

if TYPE_CHECKING:
    from recbole_mm.blocks.histories import Query
    from recbole_mm.experiments.comparison import compare
    from recbole_mm.experiments.plan import Entry
    from recbole_mm.experiments.search import tune
    from recbole_mm.models.base import MultiModalRecommender
    from recbole_mm.models.history import HistoryRecommender
    from recbole_mm.serving.export import export
    from recbole_mm.serving.list_files import write_lists
    from recbole_mm.serving.recommender import Recommender
    from recbole_mm.serving.requests import Request
    from recbole_mm.training.run import resume, train
    from recbole_mm.training.update import update

__version__ = "0.6.0"
__all__ = [
    "Entry",
    "HistoryRecommender",
    "InputError",
    "MultiModalRecommender",
    "Query",
    "Recommender",
    "Request",
    "compare",
    "export",
    "register",
    "resume",
    "train",
    "tune",
    "update",
    "write_lists",
]

_HEAVY = {
    "Entry": "experiments.plan",
    "HistoryRecommender": "models.history",
    "MultiModalRecommender": "models.base",
    "Query": "blocks.histories",
    "Recommender": "serving.recommender",
    "Request": "serving.requests",
    "compare": "experiments.comparison",
    "export": "serving.export",
    "resume": "training.run",
    "train": "training.run",
    "tune": "experiments.search",
    "update": "training.update",
    "write_lists": "serving.list_files",
}


def __getattr__(name: str) -> Any:
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HEAVY[name]}"), name)


plugin.install()
