"""Which models there are, and where each came from.

One of ours is a module in `models/` and a file in `properties/model/`. An outside model is known by its origin,
FILE.py:CLASS or package.module:CLASS, and also by its name if it is registered or installed.
"""

import importlib
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from dataset_converters.errors import InputError

_PACKAGE = Path(__file__).parent
# Inside the package once installed; beside it in a checkout.
PROPERTIES = _PACKAGE / "properties" if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent / "properties"

ALIASES = {"NCF": "NeuMF"}  # the papers' names for RecBole's models

PLAIN_MODELS = ("Popular", "Trending", "BuyAgain")  # ours, but made like RecBole's own and reading no content

ENTRY_POINTS = "recbole_mm.models"

Model = TypeVar("Model", bound=type)
_registered: dict[str, type] = {}
_given: dict[str, type] = {}  # by origin, the outside models that the user has named in this process


def register(model: Model) -> Model:
    """Class decorator that makes your own model known by its class name, to this package and to RecBole.

    The name is known only in the process that ran the decorator. An entry point in the group `recbole_mm.models` makes
    it known in every process.

    Args:
        model: A subclass of `MultiModalRecommender`.

    Returns:
        The same class.
    """
    _registered[model.__name__] = model
    return remember(model)


def remember(model: Model) -> Model:
    """From now on, a file that records this model's origin may use the class."""
    if is_outside(model):
        _given[origin_of(model)] = model
    return model


def given_models() -> list[type]:
    return list(_given.values())


def registered_model(name: str) -> type | None:
    return _registered.get(name)


def model_names() -> list[str]:
    installed = {name for name in installed_models() if not is_built_in_name(name)}
    return sorted({*_our_names(), *installed, *_registered}, key=str.lower)


def model_class(name: str) -> Any:
    if name in _registered:
        return _registered[name]
    if name in installed_models() and not is_built_in_name(name):
        return installed_model(name)
    return getattr(importlib.import_module(f"recbole_mm.models.{name.lower()}"), name)


@cache
def _our_names() -> list[str]:
    return [path.stem for path in PROPERTIES.glob("model/*.yaml")]


@cache
def stock_model_files() -> list[Path]:
    recbole = find_spec("recbole")
    assert recbole and recbole.origin
    return list(Path(recbole.origin).parent.glob("properties/model/*.yaml"))


def stock_model_names() -> list[str]:
    return [path.stem for path in stock_model_files()]


def is_built_in_name(name: str) -> bool:
    return name.lower() in map(str.lower, [*_our_names(), *PLAIN_MODELS, *ALIASES, *stock_model_names()])


@cache
def installed_models() -> dict[str, str]:
    """The origin of each entry point, by its name. Nothing is imported."""
    from importlib.metadata import entry_points

    return {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}


def installed_model(name: str) -> type:
    model = import_model(origin := installed_models()[name])
    if model.__name__ != name:
        raise InputError(f"The entry point {name} = {origin} must have the name of its class, {model.__name__}.")
    return model


def import_model(reference: str) -> type:
    """Runs the code that `reference` names. A `register` in it takes no name from another model."""
    from recbole_mm.model_import import import_class

    before = dict(_registered)
    try:
        return remember(import_class(reference))
    finally:
        for name in list(filter(is_built_in_name, _registered)):
            del _registered[name]
        _registered.update(before)


def recorded_class(origin: str) -> type:
    """The outside model that a data file records. Only an installed one is imported for it."""
    if origin in _given:
        return _given[origin]
    if installed_models().get(name := class_name(origin)) == origin:
        return installed_model(name)
    raise ModelNotNamed(origin)


class ModelNotNamed(InputError):
    """An outside model's code is needed, and only a data file says where it is."""

    def __init__(self, origin: str) -> None:
        super().__init__(
            f"This needs the model's code, recorded as '{origin}'. No code is imported unless you name it: "
            f"give --model=FILE.py:{class_name(origin)}."
        )


def is_reference(text: str) -> bool:
    """Whether it names a file or a module, and not a known model."""
    return ":" in text or text.lower().endswith(".py")


def class_name(origin: str) -> str:
    return origin.rpartition(":")[2]


def origin_of(model: type) -> str:
    """What a run records of its model: a built-in one's name, or else what `--model` takes to import it."""
    name = model.__name__
    if not is_outside(model):
        return name
    installed = installed_models().get(name, "")
    if getattr(sys.modules.get(installed.partition(":")[0]), name, None) is model:
        return installed
    return f"{_place_of(model)}:{name}"


@cache  # another model's file may later take the name of its module
def _place_of(model: type) -> str:
    from recbole_mm.model_import import FOLDER_PACKAGE

    package = model.__module__.rpartition(".")[0]
    file = getattr(sys.modules.get(model.__module__), "__file__", None)
    by_file = file and (not package or package.startswith(FOLDER_PACKAGE))
    return str(Path(str(file)).resolve()) if by_file else model.__module__


def is_outside(model: type) -> bool:
    return not model.__module__.startswith(("recbole.", "recbole_mm."))


def stock_name(model: type) -> str:
    """The name under which RecBole is to look for the model's defaults and trainer.

    A copy or a subclass of one of RecBole's models has that model's. Any other outside model has none.
    """
    if not is_outside(model):
        return model.__name__
    names = [] if is_multi_modal(model) else [base.__name__ for base in model.__mro__]
    return next(filter(stock_model_names().__contains__, names), "Outside")


class MultiModal:
    """Marks the subclasses of `MultiModalRecommender`, so that asking needs no import of torch."""


def is_multi_modal(model: type) -> bool:
    return issubclass(model, MultiModal)


def reads_content(model: Any) -> bool:
    return is_multi_modal(model) and model.reads_content
