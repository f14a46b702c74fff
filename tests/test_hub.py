"""How a model's files are found and told apart. The hub is a folder here."""

import hashlib
import json
import shutil
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
import pytest

from recbole_mm import InputError
from recbole_mm.features import hub

COMMIT = "0123456789" * 4
PLAIN = {"config.json": "{}", "model.safetensors": "weights", "vocab.txt": "a"}
MODULES = [
    {"path": path, "type": f"sentence_transformers.models.{kind}"}
    for path, kind in (("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Dense", "Dense"))
]
SENTENCE = PLAIN | {
    "tokenizer.json": "{}",
    "modules.json": json.dumps(MODULES),
    "1_Pooling/config.json": "{}",
    "2_Dense/config.json": "{}",
    "2_Dense/pytorch_model.bin": "dense",
}


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Path(folder)


def write_snapshot(files):
    repository = Path("models--someone--model").absolute()
    for name, text in files.items():
        weights = name.endswith((".safetensors", ".bin"))
        digest = hashlib.sha256(text.encode()) if weights else hashlib.sha1(f"blob {len(text)}\0{text}".encode())
        write(repository / "blobs", {digest.hexdigest(): text})
        link = repository / "snapshots" / COMMIT / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(repository / "blobs" / digest.hexdigest())
    return repository / "snapshots" / COMMIT


@pytest.mark.parametrize("place", ["snapshots/best", f"snapshots/{COMMIT}", f"models--a--b/snapshots/{COMMIT}"])
def test_folders_that_only_look_like_snapshots_are_told_apart(place):
    first, second = write(f"a/{place}", PLAIN), write(f"b/{place}", PLAIN | {"model.safetensors": "others"})
    assert hub.identity(first) != hub.identity(second)
    assert hub.identity(first) == hub.identity(shutil.copytree(first, Path("elsewhere")))


@pytest.mark.parametrize("file", [*SENTENCE, "chat_template.jinja", "bpe.codes", "0_Transformer/model.safetensors"])
def test_the_identity_follows_every_file_that_can_change_the_vectors(file):
    before = hub.identity(write("model", SENTENCE))
    assert hub.identity(write("model", {file: "changed"})) != before


def test_the_identity_follows_a_files_name_but_not_the_model_card():
    before = hub.identity(write("model", SENTENCE))
    assert hub.identity(write("model", {"README.md": "notes", ".git/HEAD": "main", ".DS_Store": ""})) == before
    Path("model/modules.json").rename("model/modules_unused.json")
    assert hub.identity(Path("model")) != before


@pytest.mark.parametrize("change", ["replace weights", "edit in place", "add modules"])
def test_a_snapshot_is_named_by_its_commit_until_it_is_changed(change):
    folder = write_snapshot(PLAIN)
    assert hub.identity(folder) == COMMIT
    if change == "replace weights":
        (folder / "model.safetensors").unlink()
        write(folder, {"model.safetensors": "tuned"})
    elif change == "edit in place":
        write(folder, {"config.json": '{"hidden_act": "relu"}'})
    else:
        write_snapshot({"modules.json": json.dumps(MODULES)})
    assert hub.identity(folder) != COMMIT


@pytest.fixture
def publish(monkeypatch):
    """Serves these files as any model, and returns the list of requests that would use the network."""

    def serve(files):
        def download(name, allow_patterns, local_files_only, revision=None):
            if not local_files_only:
                requests.append(allow_patterns)
                write(COMMIT, {file: files[file] for file in files if any(fnmatch(file, p) for p in allow_patterns)})
            return str(Path(COMMIT).resolve(strict=True))

        requests = []
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        return requests

    return serve


@pytest.mark.parametrize(
    "files",
    [PLAIN, {"config.json": '{"pretrained_cfg": {}}', "model.safetensors": "weights"}, SENTENCE],
    ids=["only vocab.txt", "timm", "dense module"],
)
def test_a_repository_is_fetched_whole_and_only_once(publish, files):
    requests = publish(files | {"pytorch_model.bin": "the same weights", "onnx/model.onnx": "the same again"})
    folder = hub.model_folder("someone/model", "text_encoder")
    assert {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()} == set(files)
    requests.clear()
    assert hub.model_folder("someone/model", "text_encoder") == folder
    assert not requests


def test_an_interrupted_download_of_shards_is_completed(publish):
    first = {"config.json": "{}", "tokenizer.json": "{}", "model-00001-of-00002.safetensors": "first"}
    write(COMMIT, first)
    publish(first | {"model-00002-of-00002.safetensors": "second"})
    assert (hub.model_folder("someone/model", "text_encoder") / "model-00002-of-00002.safetensors").is_file()


@pytest.mark.parametrize(
    ("modules", "message"), [(json.dumps(MODULES), "2_Dense lacks config.json or weights"), ("[{", "damaged JSON")]
)
def test_an_incomplete_folder_is_refused(modules, message):
    with pytest.raises(InputError, match=message):
        hub.model_folder(str(write("model", PLAIN | {"modules.json": modules})), "text_encoder")
