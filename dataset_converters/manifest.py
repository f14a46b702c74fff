"""A dataset folder's `dataset.yaml`."""

from pathlib import Path
from typing import Any

from dataset_converters.errors import InputError
from dataset_converters.files import read_yaml

FORMAT_VERSION = 2
MANIFEST = "dataset.yaml"
EVENTS = "events.parquet"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The description of a folder that a converter wrote; None for any other folder."""
    path = folder / MANIFEST
    manifest = read_yaml(path) if path.is_file() else {}
    if "format_version" not in manifest:
        return None
    if manifest["format_version"] not in range(1, FORMAT_VERSION + 1):  # format 2 only added to format 1
        raise InputError(
            f"{path} has format version {manifest['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade recbole-mm."
        )
    for key in ("fixed_split", "interaction_fields", "text_fields", "vectors"):
        if key not in manifest:
            raise InputError(f"{path} lacks '{key}'. Convert the data again.")
    return manifest
