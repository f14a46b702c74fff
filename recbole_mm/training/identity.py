"""What made a run. Whatever goes on with a run, or takes its result for a new one's, checks this first."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import recbole_mm
from dataset_converters.errors import InputError
from dataset_converters.files import write_text
from recbole_mm.data.content import file_digest
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features import hub
from recbole_mm.features.frozen import BUILT_IN
from recbole_mm.runs.folder import RunFolder
from recbole_mm.runs.version import FORMAT_VERSION
from recbole_mm.settings import Settings
from recbole_mm.training.code_digest import model_digest, package_digest

# Settings that say where things are and what is shown, and change no result.
PLACES = ("data_path", "cache_dir", "use_gpu", "gpu_id", "show_progress", "state", "log_wandb", "wandb_project")
# Runs that differ in these are scored on different users, items or metrics.
PROTOCOL = (
    *("split_seed", "eval_args", "benchmark_filename", "mask_at_test", "repeatable", "cold_share", "metrics", "topk"),
    *("threshold", "val_interval", "user_inter_num_interval", "item_inter_num_interval", "data_path"),
)
_DATA_PARTS = {"data": "the dataset's tables", "split": "the split", "content": "the item content"}


@dataclass(frozen=True)
class Identity:
    data: str
    split: str
    content: str
    model: str  # the code of its class and base classes
    release: str  # the versions of this package, RecBole and Python
    package: str  # this package's code
    encoders: dict[str, str] = field(default_factory=dict)  # the weights that the run read, by their option

    @classmethod
    def of(cls, config: Settings, dataset: MultiModalDataset) -> "Identity":
        return cls(*dataset.digests, model_digest(config.model_class), _release(), package_digest())

    @classmethod
    def read(cls, folder: RunFolder) -> "Identity | None":
        """None for a run of release 0.3 or earlier, and for one that stopped before it began to train."""
        if not folder.identity.exists():
            return None
        stored = folder.read_json(folder.identity)
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__})

    def write(self, folder: RunFolder) -> None:
        write_text(folder.identity, json.dumps({"format_version": FORMAT_VERSION} | asdict(self), indent=1) + "\n")

    def with_encoders(self, options: Iterable[str], config: Settings) -> "Identity":
        fresh = {option: _weights_digest(option, config) for option in sorted(options) if option not in self.encoders}
        return replace(self, encoders=self.encoders | fresh)

    def key(self, settings: Mapping[str, Any]) -> str:
        """Equal for equal settings, data and code, wherever those lie. Encoders are known only after a run."""
        settings = {name: value for name, value in settings.items() if name not in PLACES}
        described = json.dumps([settings, asdict(replace(self, encoders={}))], sort_keys=True, default=str)
        return hashlib.sha256(described.encode()).hexdigest()[:12]

    def check(self, run: Path, config: Settings, dataset: MultiModalDataset | None = None) -> None:
        """Refuse to use the run's weights with other data, encoders or model code than trained them."""
        digests = zip(_DATA_PARTS.items(), dataset.digests, strict=True) if dataset is not None else ()
        changes = [words for (name, words), digest in digests if digest != getattr(self, name)]
        changes += changed_encoders(self.encoders, config)
        # A later release changes the base classes, and must still open the run.
        if self.release == _release() and self.model != model_digest(config.model_class):
            changes.append(f"the code of {config['model']}")
        if changes:
            raise InputError(
                f"Since {run} was trained, {' and '.join(changes)} changed. Restore what it had, or start a new run."
            )


def changed_encoders(digests: Mapping[str, str], config: Settings) -> list[str]:
    changed = (option for option, digest in digests.items() if _weights_digest(option, config) != digest)
    return [f"the files of {option} '{config[option]}'" for option in changed]


def _weights_digest(option: str, config: Settings) -> str:
    name = str(config[option])
    if name == BUILT_IN.get(option):
        return name
    path = Path(name).expanduser()
    if path.is_file():
        return file_digest(path).hex()
    return hub.files_digest(hub.model_folder(name, option))


def _release() -> str:
    python = ".".join(map(str, sys.version_info[:2]))
    return f"recbole-mm {recbole_mm.__version__}, RecBole {version('recbole')}, Python {python}"
