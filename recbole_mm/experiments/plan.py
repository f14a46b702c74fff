"""What a comparison is to run: its entries, their shared settings, and searches for the sensitivity plots."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

from dataset_converters.errors import InputError, nearest
from dataset_converters.files import read_yaml
from recbole_mm.defaults import data_defaults
from recbole_mm.experiments.search import Search
from recbole_mm.registry import PROPERTIES, is_multi_modal
from recbole_mm.settings import find_model

_KEYS = ("title", "note", "entries", "settings", "searches", "ablation", "sweep", "seeds", "trials")
_PLACE = ("model", "dataset", "data_path")


@dataclass(frozen=True)
class ModelFile:
    """A YAML file that names a model, such as a search's best.yaml."""

    path: Path
    model: str
    dataset: str | None
    options: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        values = read_yaml(path)
        entry, dataset = Entry.of(str(path), values), values.get("dataset")
        return cls(path, find_model(entry.model).__name__, dataset and Path(str(dataset)).name, entry.options)

    @property
    def search(self) -> Search | None:
        found = self.path.name == "best.yaml" and self.path.with_name("search.json").exists()
        return Search.read(self.path.parent) if found else None

    def is_for(self, dataset: str, datasets: Collection[str]) -> bool:
        """A file is for the dataset that it names. If that is not being compared, it is carried over to all."""
        return self.dataset == dataset or self.dataset not in datasets


@dataclass(frozen=True)
class Entry:
    """One row of a comparison: a model, with the options in which it differs from the others.

    Attributes:
        label: The row's name in the tables.
        model: The model's name.
        options: Settings for this entry alone. They override those given for all entries.
        files: Files such as a search's `best.yaml`, which `compare` fills in. Settings given for all entries override
            theirs.
    """

    label: str
    model: str
    options: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[ModelFile] = ()

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """`MODEL name=value ...`, or a YAML file that names a model, such as a search's best.yaml."""
        if text.endswith((".yaml", ".yml")) and Path(text).is_file():
            file = ModelFile.read(Path(text))
            return cls(f"{file.model} ({file.path.parent.name or file.path.stem})", file.model, files=[file])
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
        return cls(label, str(spec["model"]), {name: value for name, value in spec.items() if name not in _PLACE})

    @property
    def file_options(self) -> dict[str, Any]:
        return {name: value for file in self.files for name, value in file.options.items()}


@dataclass
class Plan:
    title: str = "Comparison"
    note: str = ""  # for every caption, such as how the experiment departs from a paper's
    entries: list[Entry] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    searches: list[dict[str, Any]] = field(default_factory=list)
    ablation: bool = False
    sweep: dict[str, list[Any]] = field(default_factory=dict)  # one setting, at each of whose values every entry runs
    seeds: int = 1
    trials: int | Literal["all"] = 0
    swept: dict[str, tuple[str, Any]] = field(default_factory=dict)  # by label: the entry's first label, and its value
    model_files: list[ModelFile] = field(default_factory=list)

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
        sweep = values.get("sweep", {"": []})
        if not isinstance(sweep, dict) or [type(own) for own in sweep.values()] != [list]:
            raise InputError(f"{path}: sweep must give one setting a list, as in {{missing_share: [0, 0.5]}}.")
        entries = [Entry.of(str(label), spec) for label, spec in values.pop("entries", {}).items()]
        return cls(entries=entries, **values)

    def add(self, models: Sequence[str | Entry], config_files: Sequence[Path | str]) -> list[Path | str]:
        """Returns the files that are for every entry. One that names a model is for that model alone."""
        self.entries += [Entry.parse(model) if isinstance(model, str) else model for model in models]
        shared = [path for path in config_files if "model" not in read_yaml(Path(path))]
        self.model_files += [ModelFile.read(Path(path)) for path in config_files if path not in shared]
        named = dict.fromkeys(file.model for file in self.model_files)
        self.entries = self.entries or [Entry(model, model) for model in named]
        labels = [entry.label for entry in self.entries]
        if not labels or len(set(labels)) < len(labels):
            raise InputError("Name the models to compare, each once, with --models or --experiment.")
        for model in named.keys() - {find_model(entry.model).__name__ for entry in self.entries}:
            raise InputError(f"A file of --config_files is for {model}, which is not an entry. Add it to --models.")
        self._spread_sweep()
        return shared

    def _spread_sweep(self) -> None:
        """An entry that does not read the swept setting, such as EASE with `missing_share`, runs once."""
        for name, values in self.sweep.items():
            if fixed := [entry.label for entry in self.entries if name in entry.options]:
                raise InputError(f"The experiment varies {name}, so the entry '{fixed[0]}' cannot set it.")
            of_content = name in data_defaults()
            varied = [entry for entry in self.entries if not of_content or is_multi_modal(find_model(entry.model))]
            spread = []
            for value, entry in product(values, varied):  # by value, so that consecutive runs share their data
                label = f"{entry.label}, {name}={value}"
                spread.append(replace(entry, label=label, options={**entry.options, name: value}))
                self.swept[label] = entry.label, value
            self.entries = spread + [entry for entry in self.entries if entry not in varied]

    def entries_on(self, dataset: str, datasets: Collection[str]) -> list[Entry]:
        """The entries of one of the `datasets`, each with the files that are for it there."""
        entries = [entry for entry in self.entries if all(file.is_for(dataset, datasets) for file in entry.files)]
        if not entries:
            raise InputError(f"Every entry is a file for another dataset than {dataset}. Add one, or leave it out.")
        return [replace(entry, files=[*self._files_of(entry, dataset, datasets), *entry.files]) for entry in entries]

    def _files_of(self, entry: Entry, dataset: str, datasets: Collection[str]) -> list[ModelFile]:
        model = find_model(entry.model).__name__
        files = [file for file in self.model_files if file.model == model and file.is_for(dataset, datasets)]
        named = {file.dataset for file in files} - {None}
        if dataset not in named and len(named) > 1:
            raise InputError(f"The files for {model} name several datasets, but not {dataset}. Give only one of them.")
        return [file for file in files if dataset not in named or file.dataset in (dataset, None)]

    def options_of(self, entry: Entry, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.settings, **entry.file_options, **given, **entry.options}
