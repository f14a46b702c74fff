"""Finds a Hugging Face model's files, on disk if possible, so that a cached start uses no network."""

import hashlib
from itertools import product
from pathlib import Path

from dataset_converters.errors import InputError, first_line
from recbole_mm.data.content import file_digest

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


def model_folder(name: str, option: str, *, weights: bool = True) -> Path:
    """The folder of the model with this id or path, downloading it if need be."""
    if Path(name).expanduser().is_dir():
        folder = Path(name).expanduser()
        if weights and not _has_weights(folder):
            raise InputError(f"{option}: {folder} lacks config.json or weights. Write it with save_pretrained().")
        return folder
    from huggingface_hub import snapshot_download

    cause = "it has no files for transformers"
    for offline, pattern in product((True, False), _WEIGHTS):
        wanted = [*_SMALL_FILES, pattern] if weights else _SMALL_FILES
        try:
            folder = Path(snapshot_download(name, allow_patterns=wanted, local_files_only=offline))
        except Exception as error:  # the hub's HTTP library, and so its errors, differ between versions
            if offline:
                continue
            cause = first_line(error).split(". ")[0][:120]
            break
        has_inputs = any(folder.glob("*processor_config.json")) or any(folder.glob("tokenizer*.json"))
        if has_inputs and (_has_weights(folder) or not weights):
            return folder
    raise InputError(
        f"Cannot get {option} '{name}' from Hugging Face ({cause}).\n"
        f"Check the name and the network, or copy the model here and give --{option}=FOLDER."
    )


def identity(folder: Path) -> str:
    """Changes when the model does. The hub names a snapshot by its commit; other folders are hashed."""
    if folder.parent.name == "snapshots":
        return folder.name
    digest = hashlib.sha256()
    for path in sorted(
        {path for pattern in (*_SMALL_FILES, *_WEIGHTS, "*/config.json") for path in folder.glob(pattern)}
    ):
        digest.update(file_digest(path))
    return digest.hexdigest()
