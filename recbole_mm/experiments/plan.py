"""What a comparison is to run: its entries, their shared settings, and searches for the sensitivity plots."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataset_converters.errors import InputError, nearest
from dataset_converters.files import read_yaml
from recbole_mm.registry import PROPERTIES
from recbole_mm.settings import find_model

_KEYS = ("title", "entries", "settings", "searches", "ablation")


@dataclass(frozen=True)
class Entry:
    """A row of the table: a model, with the options in which it differs from the others."""

    label: str
    model: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """`MODEL name=value ...`, or a YAML file that names a model, such as a search's best.yaml."""
        if text.endswith((".yaml", ".yml")) and Path(text).is_file():
            entry = cls.of(text, read_yaml(Path(text)))
            return cls(f"{entry.model} ({Path(text).parent.name or Path(text).stem})", entry.model, entry.options)
        try:
            model, *words = shlex.split(text)
            options = dict(word.split("=", 1) for word in words)
        except ValueError:
            raise InputError(f"Cannot read the entry {text!r}. Write MODEL name=value ..., or name a file.") from None
        names = [word.partition("=")[0] for word in words]
        if len(options) < len(names):
            raise InputError(f"The entry {text!r} gives {max(names, key=names.count)} twice. Give it once.")
        return cls(options.pop("label", text), model, options)

    @classmethod
    def of(cls, label: str, spec: Any) -> "Entry":
        spec = {"model": spec or label} if isinstance(spec, str | None) else spec
        if not isinstance(spec, dict) or "model" not in spec:
            raise InputError(f"The entry '{label}' names no model. Write it as {{model: UGT, name: value}}.")
        options = {name: value for name, value in spec.items() if name not in ("model", "dataset", "data_path")}
        return cls(label, str(spec["model"]), options)


@dataclass
class Plan:
    title: str = "Comparison"
    entries: list[Entry] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    searches: list[dict[str, Any]] = field(default_factory=list)
    ablation: bool = False
    by_model: dict[str, dict[str, Any]] = field(default_factory=dict)  # from files that name a model

    @classmethod
    def read(cls, experiment: Path | str) -> "Plan":
        shipped = {path.stem: path for path in sorted(PROPERTIES.glob("experiment/*.yaml"))}
        path = Path(experiment) if Path(experiment).is_file() else shipped.get(str(experiment))
        if path is None:
            raise InputError(f"There is no experiment '{experiment}'. Name a file, or one of: {', '.join(shipped)}.")
        values = read_yaml(path)
        for key, value in values.items():
            if key not in _KEYS:
                raise InputError(f"{path} has the key '{key}'. {nearest(key, _KEYS, 'Use ' + ', '.join(_KEYS))}")
            kind = {"entries": dict, "settings": dict, "searches": list}.get(key, object)
            spaces = value if isinstance(value, list) else []
            if not isinstance(value, kind) or not all(isinstance(space, dict) for space in spaces):
                raise InputError(f"{path}: {key} must be a {'list of spaces' if kind is list else 'mapping'}.")
        entries = [Entry.of(str(label), spec) for label, spec in values.pop("entries", {}).items()]
        return cls(entries=entries, **values)

    def add(self, models: Sequence[str | Entry], config_files: Sequence[Path | str]) -> list[Path | str]:
        """Returns the files that are for every entry. One that names a model is for that model alone."""
        self.entries += [Entry.parse(model) if isinstance(model, str) else model for model in models]
        shared = []
        for path in config_files:
            if "model" in (values := read_yaml(Path(path))):
                entry = Entry.of(str(values["model"]), values)
                self.by_model.setdefault(find_model(entry.model).__name__, {}).update(entry.options)
            else:
                shared.append(path)
        self.entries = self.entries or [Entry(model, model) for model in self.by_model]
        labels = [entry.label for entry in self.entries]
        if not labels or len(set(labels)) < len(labels):
            raise InputError("Name the models to compare, each once, with --models or --experiment.")
        return shared

    def options_of(self, entry: Entry, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.settings, **self.by_model.get(find_model(entry.model).__name__, {}), **given, **entry.options}
