"""Imports the class that a user names as FILE.py:CLASS or package.module:CLASS. This runs the user's code."""

import hashlib
import importlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from dataset_converters.errors import InputError, first_line

FOLDER_PACKAGE = "_model_folder_"  # how the name of the package that stands for a model file's folder begins

_folders: set[Path] = set()


def split_reference(reference: str) -> tuple[str, str]:
    """The file or module, and the class. The last colon parts them, because a Windows path has one too."""
    place, _, name = reference.rpartition(":")
    if not (place and name.isidentifier()):
        raise InputError(f"'{reference}' names no class. Write FILE.py:CLASS or package.module:CLASS.")
    return place, name


def is_file(place: str) -> bool:
    return place.lower().endswith(".py")


def import_class(reference: str) -> type:
    from recbole.model.abstract_recommender import AbstractRecommender

    place, name = split_reference(reference)
    if is_file(place) and not Path(place).expanduser().is_file():
        raise InputError(f"There is no file {place}. Check the path.")
    with _as_input_error(place):
        module = _import_file(Path(place).expanduser().resolve()) if is_file(place) else importlib.import_module(place)

    def is_model(value: object) -> bool:
        return isinstance(value, type) and issubclass(value, AbstractRecommender) and hasattr(value, "type")

    if not is_model(model := getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if is_model(value) and value.__module__ == module.__name__]
        fix = f"It has: {', '.join(own)}." if own else "Write a subclass of recbole_mm.MultiModalRecommender."
        raise InputError(f"{place} has no model class '{name}'. {fix}")
    assert isinstance(model, type)
    return model


@contextmanager
def _as_input_error(place: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise InputError(f"Cannot import {place}: {error.msg} ({error.filename}, line {error.lineno}).") from error
    except (Exception, SystemExit) as error:  # the user's code may fail in any way
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        own = [frame for frame in frames if Path(frame.filename).parent == Path(frames[0].filename).parent]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InputError(f"Cannot import {place}: {type(error).__name__}: {first_line(error)}{where}.") from error


def _import_file(path: Path) -> ModuleType:
    """Its folder counts as a package, so that files of one name stay apart, and `from . import x` works."""
    package = FOLDER_PACKAGE + hashlib.sha256(os.fsencode(path.parent)).hexdigest()[:12]
    name = f"{package}.{path.stem.replace('.', '/')}"
    if name in sys.modules:
        return sys.modules[name]
    if package not in sys.modules:
        sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.modules[package].__path__ = [str(path.parent)]
    _prefer_neighbours(path.parent)
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
    return sys.modules[name]


def _prefer_neighbours(folder: Path) -> None:
    """As for a script, `import layers` finds the file beside it, even if another model brought a `layers` too."""
    neighbours = {module.name for module in pkgutil.iter_modules([str(folder)])}
    neighbours |= {path.name for path in folder.iterdir() if path.is_dir()}
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) in neighbours and _belongs_elsewhere(module, top, folder):
            del sys.modules[name]
    _folders.add(folder)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _belongs_elsewhere(module: ModuleType, top: str, folder: Path) -> bool:
    """Whether it was imported as the neighbour `top` of a model file in another folder."""
    if not (spec := getattr(module, "__spec__", None)):
        return False
    file = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return any(file == other / f"{top}.py" or file.is_relative_to(other / top) for other in _folders - {folder})
