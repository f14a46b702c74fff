"""Which models there are. One of ours is a module in `models/` and a file in `properties/model/`."""

import importlib
from pathlib import Path
from typing import Any, TypeVar

_PACKAGE = Path(__file__).parent
# Inside the package once installed; beside it in a checkout.
PROPERTIES = _PACKAGE / "properties" if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent / "properties"

ALIASES = {"NCF": "NeuMF"}  # the papers' names for RecBole's models

PLAIN_MODELS = ("Popular", "Trending", "BuyAgain")  # ours, but made like RecBole's own and reading no content

Model = TypeVar("Model", bound=type)
_registered: dict[str, type] = {}


def register(model: Model) -> Model:
    """Class decorator that makes your own model known by its class name, to this package and to RecBole.

    The name is known only in the process that ran the decorator.

    Args:
        model: A subclass of `MultiModalRecommender`.

    Returns:
        The same class.
    """
    _registered[model.__name__] = model
    return model


def model_names() -> list[str]:
    return sorted({path.stem for path in PROPERTIES.glob("model/*.yaml")} | set(_registered), key=str.lower)


def model_class(name: str) -> Any:
    return _registered.get(name) or getattr(importlib.import_module(f"recbole_mm.models.{name.lower()}"), name)


class MultiModal:
    """Marks the subclasses of `MultiModalRecommender`, so that asking needs no import of torch."""


def is_multi_modal(model: type) -> bool:
    return issubclass(model, MultiModal)


def reads_content(model: Any) -> bool:
    return is_multi_modal(model) and model.reads_content
