"""Finds a Hugging Face model's files, on disk if possible, so that a cached start uses no network."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from dataset_converters.errors import InputError, first_line
from recbole_mm.data.content import file_digest

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.jinja"]
_INPUT_FILES = ("*processor_config.json", "tokenizer*.json", "vocab.*", "*.model")
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_WEIGHTLESS_MODULES = ("Pooling", "Normalize", "Dropout")
# Model cards, other frameworks' weights and a trainer's state.
_NEVER_READ = (".md", ".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".pt", ".pth", ".ckpt")


def model_folder(name: str, option: str, *, weights: bool = True) -> Path:
    """The folder of the model with this id or path, downloading it if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        try:
            lacking = _lacking_weights(folder) if weights else []
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{option}: {folder} has a damaged JSON file ({first_line(error)}).") from None
        if lacking:
            raise InputError(
                f"{option}: {folder / lacking[0]} lacks config.json or weights. Write it with save_pretrained()."
            )
        return folder
    # The hub's HTTP library, and so its errors, differ between versions.
    with suppress(Exception):
        return _snapshot(name, weights, offline=True)
    try:
        return _snapshot(name, weights, offline=False)
    except Exception as error:
        raise InputError(
            f"Cannot get {option} '{name}' from Hugging Face ({first_line(error).split('. ')[0][:120]}).\n"
            f"Check the name and the network, or copy the model here and give --{option}=FOLDER."
        ) from None


def sentence_modules(folder: Path) -> list[dict[str, str]]:
    """The `type` and `path` of each module of a sentence-transformers model; none for any other model."""
    listing = folder / "modules.json"
    return json.loads(listing.read_bytes()) if listing.is_file() else []


def is_timm(folder: Path) -> bool:
    config = folder / "config.json"
    return config.is_file() and "pretrained_cfg" in json.loads(config.read_bytes())


def identity(folder: Path) -> str:
    """Changes when the model's vectors may. A snapshot in the hub's cache is named by its commit; others are hashed."""
    folder = folder.resolve()
    files = _files(folder)
    repository = folder.parent.parent
    in_cache = re.fullmatch(r"models--.+/snapshots/[0-9a-f]{40}", "/".join(folder.parts[-3:]))
    if in_cache and all(_is_downloaded_blob(file, repository) for file in files):
        # `transformers` fetches a commit without this file, which changes the pooling once it arrives.
        return folder.name + ("+modules" if folder / "modules.json" in files else "")
    return files_digest(folder)


def files_digest(folder: Path) -> str:
    """Equal for equal files, whichever commit or folder they came from."""
    digest = hashlib.sha256()
    for file in _files(folder):
        digest.update(os.fsencode(file.relative_to(folder).as_posix()) + b"\0" + file_digest(file))
    return digest.hexdigest()


def _snapshot(name: str, weights: bool, offline: bool) -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES, local_files_only=offline))
    for pattern in _WEIGHTS if weights else ():
        if wanted := [(part / pattern).as_posix() for part in _lacking_weights(folder)]:
            snapshot_download(name, revision=folder.name, allow_patterns=wanted, local_files_only=offline)
    has_inputs = is_timm(folder) or any(any(folder.rglob(pattern)) for pattern in _INPUT_FILES)
    if not has_inputs or (weights and _lacking_weights(folder)):
        raise FileNotFoundError("it has no files for transformers")
    return folder


def _lacking_weights(folder: Path) -> list[Path]:
    """The parts of the folder that should hold a configuration and weights, and do not."""
    modules = [
        module for module in sentence_modules(folder) if module["type"].split(".")[-1] not in _WEIGHTLESS_MODULES
    ]
    parts = [Path(module["path"]) for module in modules] or [Path()]
    return [part for part in parts if not _has_weights(folder / part)]


def _has_weights(folder: Path) -> bool:
    for pattern in _WEIGHTS:
        if files := {file.name for file in folder.glob(pattern)}:
            # An interrupted download leaves some of the shards.
            shards = re.search(r"-of-(\d+)\.", min(files))
            return (folder / "config.json").is_file() and (not shards or len(files) >= int(shards[1]))
    return False


def _files(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".") and not name.endswith(_NEVER_READ)]
    return sorted(filter(Path.is_file, files), key=Path.as_posix)


def _is_downloaded_blob(file: Path, repository: Path) -> bool:
    """The hub links each file to a blob named by its hash: SHA-256 for large files, and Git's for the others."""
    if not file.is_symlink() or (file.parent / file.readlink()).parent.resolve() != (repository / "blobs").resolve():
        return False
    name = file.readlink().name
    if len(name) == 64:  # hashing the weights would slow every cached start
        return True
    content = file.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest() == name
