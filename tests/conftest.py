"""Synthetic data and tiny random encoders. No test uses the network."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest
import threadpoolctl
import torch
from publisher import publishing
from recbole.utils import init_seed

import recbole_mm
from dataset_converters.demo import generate_demo
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.settings import Settings
from recbole_mm.training.assembly import loaders

hypothesis.settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)

WORDS = ["wool", "leather", "linen", "silk", "denim", "cotton", "shirt", "skirt", "boot", "hat", "in", "to", "."]


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECBOLE_MM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["pytest"])  # RecBole's Config reads it


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    def resolve(host, *args, **kwargs):
        if host != "127.0.0.1":
            raise socket.gaierror(f"the tests do not reach {host}")
        return real(host, *args, **kwargs)

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def server():
    with publishing() as publisher:
        yield publisher


@pytest.fixture(scope="session")
def small_shop(tmp_path_factory):
    """A smaller demo. It has the demo's name, and so its download-free settings."""
    folder = tmp_path_factory.mktemp("data") / "demo"
    generate_demo(folder, n_users=150, n_items=90)
    return folder


@pytest.fixture
def own_shop(small_shop):
    """A copy that the test may change."""
    return Path(shutil.copytree(small_shop, "data/demo"))


@pytest.fixture
def stopped_run(train, monkeypatch):
    """A run that was interrupted after its last epoch, before the test."""

    def run(model, *args, **options):
        def interrupt(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("recbole_mm.training.run._test", interrupt)
            train(model, *args, output_dir="stopped", **options)
        return Path("stopped")

    return run


@pytest.fixture
def files_of():
    return lambda folder: {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def train(small_shop):
    def run(model="UGT", dataset=small_shop, **options):
        return recbole_mm.train(model, dataset, **{"epochs": 2, "show_progress": False} | options)

    return run


@pytest.fixture
def build(small_shop):
    """A fresh model, with its training batches."""

    def make(model="UGT", dataset=small_shop, **options):
        config = Settings(model, dataset, options={"show_progress": False} | options)
        batches, _, _ = loaders(config, MultiModalDataset(config))
        init_seed(config["seed"], True)
        return config.model_class(config, batches.dataset).to(config["device"]), batches

    return make


@pytest.fixture
def python():
    """Runs code in a new process, which has the package only as it is installed."""

    def run(code, **environment):
        done = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run


@pytest.fixture(scope="session")
def towers(tmp_path_factory):
    """Folders of randomly initialised Hugging Face models of several families."""
    import transformers as hf

    root = tmp_path_factory.mktemp("towers")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    size = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    vision, text = size | {"image_size": 32, "patch_size": 8}, size | {"vocab_size": len(vocabulary)}
    torch.manual_seed(0)
    models = {
        "bert": hf.BertModel(hf.BertConfig(**text)),
        "vit": hf.ViTModel(hf.ViTConfig(**vision)),
        "resnet": hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
        "siglip": hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=vision)),
        "clip": hf.CLIPModel(
            hf.CLIPConfig(text_config=text | {"eos_token_id": 3}, vision_config=vision, projection_dim=12)
        ),
    }
    models["resnet"].train()(torch.randn(4, 3, 32, 32) * 3 + 1)  # so that its batch norms have statistics
    for name, model in models.items():
        model.save_pretrained(root / name)
        (root / name / "vocab.txt").write_text("\n".join(vocabulary))
        (root / name / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
        (root / name / "preprocessor_config.json").write_text(
            '{"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}'
        )
    return {name: str(root / name) for name in models}
