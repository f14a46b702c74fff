"""What a user does with a model, on a GPU or else on the stand-in. `test_devices` runs this in a process of its own."""

import contextlib
from pathlib import Path

import pytest
import torch
from recbole.data.interaction import Interaction
from torch.testing import assert_close

import recbole_mm
from dataset_converters.demo import generate_demo
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.registry import is_multi_modal, model_names
from recbole_mm.settings import Settings, find_model
from recbole_mm.training import checkpoint

if torch.cuda.is_available():
    as_the_gpu = contextlib.nullcontext
else:
    from standin import as_the_gpu

QUIET = {"epochs": 1, "show_progress": False}
SMALLER = {"DiffMM": {"denoiser_size": 16}, "PMGT": {"pretrain_epochs": 1}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    generate_demo(folder := tmp_path_factory.mktemp("data") / "demo", n_users=50, n_items=60)
    return folder


@torch.no_grad()
def scores_on(use_gpu, name, shop, run, options):
    config = Settings(name, shop, options=options | {"use_gpu": use_gpu})
    assert (config["device"].type != "cpu") == use_gpu
    model = config.model_class(config, MultiModalDataset(config).build()[0]).to(config["device"])
    model.load_state_dict(checkpoint.load(run / "best.pt", config["device"])["state_dict"])
    users = Interaction({"user_id": torch.arange(1, model.n_users)}).to(config["device"])
    return model.eval().full_sort_predict(users).cpu()


def test_tensors_of_two_devices_do_not_mix():
    with as_the_gpu():
        there = torch.ones(2, device=Settings("VBPR", makes_data=False)["device"])
        with pytest.raises(RuntimeError, match="device"):
            there + torch.ones(2)
        with pytest.raises((TypeError, RuntimeError)):
            there.numpy()


@pytest.mark.parametrize("name", [*model_names(), "Popular", "LightGCN", "EASE", "ItemKNN", "BPR"])
def test_a_model_trains_resumes_and_updates_there_and_scores_as_on_the_cpu(shop, name):
    model, options = find_model(name), QUIET | SMALLER.get(name, {})
    with as_the_gpu():
        run = recbole_mm.train(name, shop, **options).folder
        if is_multi_modal(model):
            on_cpu, there = (scores_on(use_gpu, name, shop, run, options) for use_gpu in (False, True))
            assert_close(there, on_cpu, atol=2e-3 * on_cpu.std().item(), rtol=1e-3)
            assert len(recbole_mm.resume(run, epochs=2).history) == 2
        if getattr(model, "id_tables", None):
            run = recbole_mm.update(run, shop, epochs=0).folder
    assert len(recbole_mm.Recommender(run).recommend("u0001", top=3)) == 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("UGTPlus", {"refit": True, "stop_on": "loss", "mirror_gradient": True}),
        ("UGTPlus", {"cold_share": 0.4}),
        ("UGT", {"cold_share": 0.4}),
    ],
)
def test_other_ways_to_train(shop, name, options):
    with as_the_gpu():
        result = recbole_mm.train(name, shop, **QUIET, **options)
    assert result.test["recall@20"] > 0 and bool(result.cold) == ("cold_share" in options)


@pytest.mark.parametrize("name", ["UGTNext", "BuyAgain", "Trending"])
def test_a_log_with_dates_and_repeats(name):
    options = {"topk": [5], "refit": True, "text_encoder": "words"}
    with as_the_gpu():
        result = recbole_mm.train(name, Path(__file__).parent / "format-2/orders", **QUIET | options)
    assert result.breakdown["with_repeats"]["recall@5"] > 0
