"""What a comparison is to run: its entries, their shared settings, and searches for the sensitivity plots."""

import re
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
from recbole_mm.model_import import is_file, split_reference
from recbole_mm.registry import (
    PROPERTIES,
    ModelNotNamed,
    class_name,
    is_outside,
    is_reference,
    origin_of,
    reads_content,
)
from recbole_mm.settings import find_model, recorded_model

_KEYS = ("title", "note", "entries", "settings", "searches", "ablation", "sweep", "seeds", "trials")
_PLACE = ("model", "dataset", "data_path")
# A path at the start of an entry is taken as it is, with its spaces and backslashes.
_LEADING_PATH = re.compile(r"[^=]+?(\.py:\w+|\.ya?ml)(?=\s|$)")


@dataclass(frozen=True)
class ModelFile:
    """A YAML file that names a model, such as a search's best.yaml. `model` is its name or its origin."""

    path: Path
    model: str
    dataset: str | None
    options: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        values = read_yaml(path)
        entry, dataset = Entry.of(str(path), values), values.get("dataset")
        model = str(entry.model) if is_reference(str(entry.model)) else origin_of(find_model(entry.model))
        return cls(path, model, dataset and Path(str(dataset)).name, entry.options)

    def bound_to(self, models: Collection[type]) -> "ModelFile | None":
        """With the origin of the one among `models` that it is for. An outside model's file may have moved since."""
        origins = set(map(origin_of, models))
        if self.model not in origins and is_reference(self.model):
            origins = {origin_of(one) for one in models if is_outside(one) and one.__name__ == class_name(self.model)}
            return replace(self, model=origins.pop()) if len(origins) == 1 else None
        return self if self.model in origins else None

    def own_model(self) -> str | type:
        """For an entry that names none."""
        try:
            return recorded_model(self.model) if is_reference(self.model) else self.model
        except ModelNotNamed:
            raise InputError(
                f"{self.path} is for the model '{self.model}'. No code is imported unless you name it: "
                f'give --models="{self.path} model=FILE.py:{class_name(self.model)}".'
            ) from None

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
        model: The model, as in `train`.
        options: Settings for this entry alone. They override those given for all entries.
        files: Files such as a search's `best.yaml`, which `compare` fills in. Settings given for all entries override
            theirs.
    """

    label: str
    model: str | type
    options: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[ModelFile] = ()

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """`MODEL name=value ...`. MODEL may be a YAML file that names a model, such as a search's best.yaml."""
        path = text if _is_yaml(text) else found[0] if (found := _LEADING_PATH.match(text)) else ""
        try:
            model, *words = [*filter(None, [path]), *shlex.split(text.removeprefix(path))]
            options = dict(word.split("=", 1) for word in words)
        except ValueError:
            raise InputError(f"Cannot read the entry {text!r}. Write MODEL name=value ..., or name a file.") from None
        names = [word.partition("=")[0] for word in words]
        if len(options) < len(names):
            raise InputError(f"The entry {text!r} gives {max(names, key=names.count)} twice. Give it once.")
        if not _is_yaml(model):
            return cls(options.pop("label", text), model, options)
        file, given = ModelFile.read(Path(model)), options.pop("model", "")
        if given and not file.bound_to([find_model(given)]):
            raise InputError(f"{model} is for the model '{file.model}', not for {given}. Name that one.")
        label = f"{class_name(file.model)} ({file.path.parent.name or file.path.stem})"
        return cls(options.pop("label", label), given, options, [file])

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
        return cls(entries=[_with_named_model(path, entry) for entry in entries], **values)

    def add(self, models: Sequence[str | type | Entry], config_files: Sequence[Path | str]) -> list[Path | str]:
        """Returns the files that are for every entry. One that names a model is for that model alone."""
        entries = [*self.entries, *map(_entry, models)]
        # What the user names comes first, because an entry that is only a file may not import its model.
        for entry in entries:
            if entry.model:
                find_model(entry.model)
        shared = [path for path in config_files if "model" not in read_yaml(Path(path))]
        files = [ModelFile.read(Path(path)) for path in config_files if path not in shared]
        entries = [entry if entry.model else replace(entry, model=entry.files[0].own_model()) for entry in entries]
        self.entries = _with_short_labels(entries or list(map(_entry, dict.fromkeys(map(ModelFile.own_model, files)))))
        labels = [entry.label for entry in self.entries]
        if not labels or len(set(labels)) < len(labels):
            raise InputError("Name the models to compare, each once, with --models or --experiment.")
        classes = [find_model(entry.model) for entry in self.entries]
        for file in files:
            if not (bound := file.bound_to(classes)):
                raise InputError(
                    f"A file of --config_files is for {file.model}, which is not an entry. Add it to --models."
                )
            self.model_files.append(bound)
        self._spread_sweep()
        return shared

    def _spread_sweep(self) -> None:
        """An entry that does not read the swept setting, such as EASE with `missing_share`, runs once."""
        for name, values in self.sweep.items():
            if fixed := [entry.label for entry in self.entries if name in entry.options]:
                raise InputError(f"The experiment varies {name}, so the entry '{fixed[0]}' cannot set it.")
            of_content = name in data_defaults()
            varied = [entry for entry in self.entries if not of_content or reads_content(find_model(entry.model))]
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
        model = origin_of(find_model(entry.model))
        files = [file for file in self.model_files if file.model == model and file.is_for(dataset, datasets)]
        named = {file.dataset for file in files} - {None}
        if dataset not in named and len(named) > 1:
            raise InputError(f"The files for {model} name several datasets, but not {dataset}. Give only one of them.")
        return [file for file in files if dataset not in named or file.dataset in (dataset, None)]

    def options_of(self, entry: Entry, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.settings, **entry.file_options, **given, **entry.options}


def _is_yaml(text: str) -> bool:
    return text.endswith((".yaml", ".yml")) and Path(text).is_file()


def _entry(model: str | type | Entry) -> Entry:
    if isinstance(model, type):
        return Entry(origin_of(model), model)
    return Entry.parse(model) if isinstance(model, str) else model


def _with_named_model(experiment: Path, entry: Entry) -> Entry:
    """An experiment is data, so the user must have named an outside model. Its file is sought beside it first."""
    if not is_reference(origin := str(entry.model)):
        return entry
    place, name = split_reference(origin)
    if is_file(place):
        beside = experiment.parent / place
        origin = f"{(beside if beside.is_file() else Path(place).expanduser()).resolve()}:{name}"
    return replace(entry, model=recorded_model(origin))


def _with_short_labels(entries: Sequence[Entry]) -> list[Entry]:
    """A label that begins with an outside model's origin loses the file or module, unless two would then be alike."""
    labels = []
    for entry in entries:
        origin = entry.model if isinstance(entry.model, str) else origin_of(entry.model)
        rest = entry.label.removeprefix(origin)
        labels.append(rest if rest == entry.label else class_name(origin) + rest)
    return [
        replace(entry, label=label) if labels.count(label) == 1 else entry
        for entry, label in zip(entries, labels, strict=True)
    ]
