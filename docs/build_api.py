"""Writes docs/api.md from the docstrings, which are in Google's style. Run it as `python docs/build_api.py`."""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_type_hints

import dataset_converters
import recbole_mm
from dataset_converters.demo import generate_demo
from dataset_converters.downloads.web import Web
from dataset_converters.tables.layout import Layout
from recbole_mm.blocks import layers, losses
from recbole_mm.experiments.outcome import Comparison
from recbole_mm.experiments.search import Search, Trial, Tuning
from recbole_mm.experiments.statistics import Score
from recbole_mm.serving.requests import Answer

PAGE = Path(__file__).with_name("api.md")
_INTRODUCTION = """# API reference

This page is built from the docstrings by `python docs/build_api.py`. For worked examples, see the tutorials for
[researchers](tutorial-research.md) and for [shops](tutorial-shop.md)."""
_HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n", re.MULTILINE)
_ENTRY = re.compile(r"^\*{0,2}(\w+)(?: \(.*?\))?:\s", re.MULTILINE)
_LINE_LENGTH = 100


def chapters() -> dict[str, dict[str, Any]]:
    """Every public function and class under the name that a user writes, by chapter."""

    def by_module(*things: Any) -> dict[str, Any]:
        return {f"{thing.__module__}.{thing.__name__}": thing for thing in things}

    main = sorted(recbole_mm.__all__, key=lambda name: (name != "train", name[0].isupper()))
    results = get_type_hints(recbole_mm.train)["return"], Tuning, Search, Trial, Comparison, Score, Answer
    sources = pkgutil.iter_modules(dataset_converters.__path__, "dataset_converters.")
    converters = [
        function
        for source in sources
        for function in _functions(importlib.import_module(source.name))
        if function.__name__.startswith("convert_")
    ]
    return {
        "The package": {f"recbole_mm.{name}": getattr(recbole_mm, name) for name in main},
        "Results": {result.__name__: result for result in results},
        "Layers and losses": by_module(layers.table, layers.FeatureMaps, *_functions(losses)),
        "Dataset converters": by_module(*converters, generate_demo, Layout, Web),
    }


def _functions(module: Any) -> list[Any]:
    public = (value for name, value in vars(module).items() if inspect.isfunction(value) and name[0] != "_")
    return [function for function in public if function.__module__ == module.__name__]


def methods(thing: Any) -> dict[str, Any]:
    """The public methods of a class in `recbole_mm.__all__`. Those of torch or of another public class are left out."""
    exported = [getattr(recbole_mm, name) for name in recbole_mm.__all__]
    if thing not in exported or not inspect.isclass(thing) or dataclasses.is_dataclass(thing):
        return {}
    private = (base for base in thing.__mro__ if base.__module__.startswith("recbole_mm.") and base not in exported)
    ours = [thing, *private]
    inherited = {name for base in thing.__mro__ if base not in ours for name in vars(base)}
    found = {name: getattr(thing, name) for base in ours for name in vars(base) if name not in inherited}
    return {
        f"{thing.__name__}.{name}": method
        for name, method in found.items()
        if inspect.isroutine(method) and name[0] != "_"
    }


def _definition(thing: Any) -> Any:
    """The syntax tree of a function or of a class's own constructor, or None if it has none."""
    function = vars(thing).get("__init__") if inspect.isclass(thing) else thing
    if function is None or dataclasses.is_dataclass(thing):
        return None
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    definition.args.args = [argument for argument in definition.args.args if argument.arg not in ("self", "cls")]
    return definition


def arguments(thing: Any) -> set[str]:
    """The names of a function's arguments, a constructor's arguments or a dataclass's fields."""
    if dataclasses.is_dataclass(thing):
        return {field.name for field in dataclasses.fields(thing)}
    definition = _definition(thing)
    return {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)} if definition else set()


def sections(thing: Any) -> list[tuple[str, str]]:
    """The headings of the docstring with their texts. Text that is under no heading has an empty one."""
    docstrings = [thing.__doc__]
    if inspect.isclass(thing) and _definition(thing):
        docstrings.append(thing.__init__.__doc__)
    found = []
    for docstring in filter(None, docstrings):
        summary, *rest = _HEADING.split(inspect.cleandoc(docstring))
        found.append(("", summary.strip()))
        for heading, text in zip(rest[::2], rest[1::2], strict=True):
            indented, *after = re.split(r"\n(?=\S)", text, maxsplit=1)
            found += [(heading, textwrap.dedent(indented).strip()), *(("", more.strip()) for more in after)]
    return found


def _entries(text: str) -> dict[str, str]:
    parts = _ENTRY.split(text)
    return {name: " ".join(meaning.split()) for name, meaning in zip(parts[1::2], parts[2::2], strict=True)}


def documented(thing: Any, heading: str) -> set[str]:
    """The names that the docstring explains under this heading."""
    return {name for found, text in sections(thing) if found == heading for name in _entries(text)}


def _signature(name: str, definition: Any) -> str:
    """Taken from the source, since Python versions print annotations differently."""
    returns = f" -> {ast.unparse(definition.returns)}" if definition.returns and definition.name != "__init__" else ""
    listed = ast.unparse(definition.args).replace("=", " = ")
    if len(f"{name}({listed}){returns}") > _LINE_LENGTH:
        listed = "\n" + "".join(f"    {one},\n" for one in re.split(r", (?=\*|\w+: )", listed))
    return f"```python\n{name}({listed}){returns}\n```"


def _paragraphs(name: str, thing: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if definition := _definition(thing):
        yield _signature(name.rpartition(".")[2], definition)
    for heading, text in sections(thing):
        if heading in ("Args", "Attributes"):
            rows = (f"| `{key}` | " + meaning.replace("|", r"\|") + " |" for key, meaning in _entries(text).items())
            yield "\n".join([f"| {'Argument' if heading == 'Args' else 'Attribute'} | Meaning |", "|---|---|", *rows])
        elif heading == "Raises":
            yield from (f"**Raises** `{error}`: {cause}" for error, cause in _entries(text).items())
        else:
            yield f"**{heading}:** {' '.join(text.split())}" if heading else text
    for method_name, method in methods(thing).items():
        yield from _paragraphs(method_name, method, level + 1)


def page() -> str:
    """The text of api.md."""
    contents, body = [], []
    for title, things in chapters().items():
        links = (f"[`{name.rpartition('.')[2]}`](#{name.replace('.', '').lower()})" for name in things)
        contents.append(f"- **{title}:** {', '.join(links)}")
        body += [f"## {title}", *(text for name, thing in things.items() for text in _paragraphs(name, thing, 3))]
    return "\n\n".join([_INTRODUCTION, "\n".join(contents), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
