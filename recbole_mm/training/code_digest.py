"""Digests of the code that a run executes."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import recbole_mm

_PACKAGE = Path(recbole_mm.__file__).parent
_LIBRARIES = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]
_PLAIN = (bool, int, float, complex, str, bytes, type(None))


@cache
def package_digest() -> str:
    """Tells apart two checkouts of one version."""
    sources = (path.read_bytes().replace(b"\r\n", b"\n") for path in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def model_digest(model: type) -> str:
    """Covers the class, its bases, and the functions and constants of its author's that they name.

    It reads the loaded code, not files. So it works in a notebook, and ignores comments and the rest of a script.
    """
    classes = [base for base in model.__mro__ if _top(base.__module__) not in ("torch", "builtins")]
    walk = _Walk({_top(base.__module__) for base in classes} - {"recbole", "recbole_mm"})
    parts = (part for base in classes for part in walk.members(base))
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:16]


def _top(module: str) -> str:
    return module.partition(".")[0]


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self.packages, self.seen = packages, set[int]()

    def is_authors(self, module: str) -> bool:
        """The packages that define the model, and any file that is not part of an installed library."""
        file = getattr(sys.modules.get(module), "__file__", None)
        return _top(module) in self.packages or bool(file and not any(map(Path(file).is_relative_to, _LIBRARIES)))

    def members(self, owner: type) -> Iterator[str]:
        self.seen.add(id(owner))
        for name, member in sorted(vars(owner).items()):
            if isinstance(method := _unwrapped(member), FunctionType):
                yield from (name, *self.function(method))
            elif not name.startswith("__") and name != "search_space":  # a wider space changes no run
                yield from (name, *self.value(member))

    def function(self, function: FunctionType) -> Iterator[str]:
        self.seen.add(id(function))
        codes = list(_nested(function.__code__))
        for code in codes:
            constants = [constant for constant in code.co_consts if constant is not function.__doc__]
            yield from (code.co_code.hex(), *code.co_names, *self.value(constants))
        if self.is_authors(function.__module__):
            names = sorted({name for code in codes for name in code.co_names})
            enclosed = inspect.getclosurevars(function).nonlocals
            yield from self.value([function.__defaults__, function.__kwdefaults__, dict(enclosed)])
            yield from self.named(function.__globals__, names)

    def named(self, namespace: dict[str, Any], names: list[str], within: tuple[ModuleType, ...] = ()) -> Iterator[str]:
        for value in (namespace[name] for name in names if name in namespace and not name.startswith("__")):
            if not isinstance(value, ModuleType):
                yield from self.value(value)
            elif value not in within and self.is_authors(value.__name__):
                yield from self.named(vars(value), names, (*within, value))

    def value(self, value: Any) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(part for entry in value for part in self.value(entry))
        elif isinstance(value, tuple | list | dict):
            for entry in value.items() if isinstance(value, dict) else value:
                yield from self.value(entry)
        elif isinstance(value := _unwrapped(value), type | FunctionType):
            yield value.__qualname__
            if id(value) not in self.seen and self.is_authors(value.__module__):
                yield from self.function(value) if isinstance(value, FunctionType) else self.members(value)
                yield from self.value(getattr(value, "__bases__", ()))


def _unwrapped(value: Any) -> Any:
    """The function behind a property, a static or class method, or a decorator."""
    if isinstance(value, property | cached_property):
        return value.fget if isinstance(value, property) else value.func
    return inspect.unwrap(value) if callable(value) or isinstance(value, classmethod) else value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
