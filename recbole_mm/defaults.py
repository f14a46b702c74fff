"""Our layers of default settings. They lie above RecBole's and below all that the user sets."""

import copy
import sys
from pathlib import Path
from typing import Any

from dataset_converters.demo import generate_demo
from dataset_converters.files import cache_folder, read_yaml
from dataset_converters.folder import describe
from dataset_converters.manifest import read_manifest
from dataset_converters.tables.columns import PARTS
from recbole_mm.registry import PROPERTIES, is_outside

DEMO = "demo"
SYNTHETIC = "synthetic:"  # how the source of generated data begins
_DEMO_EDITION = 1  # raise when the generator changes, or cached copies go stale


def dataset_folder(name: str, data_path: str, cache_dir: str | None, stock_examples: Path) -> Path:
    """The user's folder of this name, or else the one that we or RecBole bring."""
    folder = Path(data_path, name).expanduser().absolute()
    if folder.exists():
        return folder
    if name == DEMO:
        folder = cache_folder(cache_dir) / "datasets" / f"edition-{_DEMO_EDITION}" / DEMO
        if not folder.exists():
            generate_demo(folder)
    elif (stock_examples / name).is_dir():
        folder = stock_examples / name
    return folder


def download_if_named(folder: Path, settings: dict[str, Any]) -> None:
    """Make the missing `folder`, if it has the name of a public dataset."""
    from dataset_converters.downloads.web import Web
    from dataset_converters.named import NAMED

    if folder.name in NAMED:
        NAMED[folder.name](folder, web=Web(**{name: settings[name] for name in Web.__dataclass_fields__}))
        print(describe(folder), file=sys.stderr)


def source_of(folder: Path) -> str:
    return str((read_manifest(folder) or {}).get("source", ""))


def data_defaults() -> dict[str, Any]:
    return read_yaml(PROPERTIES / "data.yaml")


def folder_defaults(folder: Path) -> dict[str, Any]:
    """What a converted folder says about itself."""
    manifest = read_manifest(folder)
    if manifest is None:
        return {}
    return {
        "benchmark_filename": list(PARTS) if manifest["fixed_split"] else None,
        # Every model loads the item list, so all rank the same catalogue.
        "load_col": {"inter": manifest["interaction_fields"], "item": ["item_id"]},
        "filter_inter_by_user_or_item": False,
        "text_fields": manifest["text_fields"],
        # All its own, even if it is named like a dataset for which we name others.
        "item_fields": [],
        "user_fields": [],
        "vector_files": {name: f"vectors/{name}.npy" for name in manifest["vectors"]},
    }


def model_defaults(model: Any, folder: Path) -> dict[str, Any]:
    """Lowest first: all models, this model and those it extends, this dataset, this model on this dataset."""
    values = read_yaml(PROPERTIES / "overall.yaml")
    if model.type.name == "CONTEXT":
        values |= read_yaml(PROPERTIES / "context.yaml")
    lineage = model.__mro__[::-1]
    for ancestor in lineage:
        values |= copy.deepcopy(vars(ancestor).get("class_defaults", {}))
        if _is_ours(ancestor):
            values |= _optional(PROPERTIES / "model" / f"{ancestor.__name__}.yaml")
            if not _is_ours(model) and "wide_map_interval" in values:
                values["wide_map_interval"] = 1  # a subclass may use the held weights in other ways, so it has to ask
        values |= copy.deepcopy(vars(ancestor).get("defaults", {}))
    # The demo's toy-sized settings must not reach a user's own data of that name.
    if folder.name != DEMO or source_of(folder).startswith(SYNTHETIC):
        on_dataset = _optional(PROPERTIES / "dataset" / f"{folder.name}.yaml")
        by_model = on_dataset.pop("models", {})
        values |= on_dataset
        for ancestor in lineage:
            values |= {} if is_outside(ancestor) else by_model.get(ancestor.__name__, {})
    return values


def _is_ours(model: type) -> bool:
    return model.__module__.startswith("recbole_mm.")


def _optional(path: Path) -> dict[str, Any]:
    return read_yaml(path) if path.is_file() else {}
