"""Runs patches when RecBole's modules are imported, and serves our models under RecBole's module names."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from recbole_mm.registry import PLAIN_MODELS, model_class, model_names

Patch = Callable[[Any], None]
Setting = Callable[[], AbstractContextManager[Any]]

_after: dict[str, list[Patch]] = defaultdict(list)
_during: dict[str, Setting] = {}


def after_import(module: str) -> Callable[[Patch], None]:
    return _after[module].append


def during_import(module: str) -> Callable[[Setting], None]:
    return functools.partial(_during.__setitem__, module)


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by the decorated function, which gets the original as its first argument."""
    original = getattr(owner, name)

    def replace(wrapper: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        # If RecBole was imported first, its modules have bound the original by name.
        modules = [module for path, module in list(sys.modules.items()) if path.split(".")[0] == "recbole"]
        for holder in (owner, *modules):
            if vars(holder).get(name) is original:
                setattr(holder, name, wrapped)

    return replace


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with _during.get(self.name, nullcontext)():
            super().exec_module(module)
        for patch in _after[self.name]:
            patch(module)


class _PatchFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _after or name in _during else None
        if spec and spec.origin:
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec


def _served() -> list[str]:
    return [*model_names(), *PLAIN_MODELS]


class _ModelFinder:
    """Last in line, so a user's own file of the same name inside RecBole wins."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.rpartition(".")
        if package == "recbole.model.general_recommender" and module in map(str.lower, _served()):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> type:
            if name not in _served():
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return model_class(name)

        vars(module)["__getattr__"] = find


def install() -> None:
    if _PatchFinder in sys.meta_path:
        return
    sys.meta_path.insert(0, _PatchFinder)
    sys.meta_path.append(_ModelFinder())
    for name, patches in list(_after.items()):
        if name in sys.modules:
            for patch in patches:
                patch(sys.modules[name])
