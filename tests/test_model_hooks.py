"""What the trainer and the report ask of a model: held layers, parameter groups, mixed precision and labels."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from dataset_converters.vectors import Vectors
from recbole_mm.blocks import held
from recbole_mm.registry import model_names
from recbole_mm.training.holding import holding


@pytest.mark.parametrize("form", ["two lambdas", "one lambda, two closures", "partials", "methods"])
def test_held_keeps_a_result_for_each_function(form):
    hold, weight, calls = held.Held(), nn.Parameter(torch.ones(())), []

    def times(factor):
        calls.append(factor)
        return [factor * weight]

    def closure(factor):
        return lambda: times(factor)

    class Factor(int):
        def apply(self):
            return times(self)

    two, three = Factor(2), Factor(3)
    with holding(hold) as release:
        for _ in range(4):
            functions = {
                "two lambdas": [lambda: times(2), lambda: times(3)],
                "one lambda, two closures": [closure(2), closure(3)],
                "partials": [partial(times, 2), partial(times, 3)],
                "methods": [two.apply, three.apply],
            }[form]
            [first], [second] = map(hold, functions)
            assert (first.item(), second.item()) == (2, 3)
            (first + 10 * second).backward()
        release()
    assert calls == [2, 3]
    assert weight.grad == 4 * 32


@pytest.mark.parametrize("name", model_names())
def test_a_parameter_that_a_subclass_adds_is_in_one_of_the_optimisers_groups(build, name):
    model, _ = build(name)
    model.added = nn.Linear(2, 2)
    grouped = [id(weight) for group in model.parameter_groups() for weight in group["params"]]
    assert all(grouped.count(id(weight)) == 1 for weight in model.parameters() if weight.requires_grad)


@pytest.mark.parametrize("name", model_names())
def test_it_steps_under_autocast_and_ranks_after_it(build, name):
    model, batches = build(name, **{"pretrain_epochs": 0} if name == "PMGT" else {})
    model.start_epoch()
    for _ in range(2):  # some build their graphs in an epoch's first step
        with torch.autocast(model.device.type, torch.bfloat16):
            loss = model.calculate_loss(next(iter(batches)).to(model.device))
        loss.backward()
        assert loss.isfinite()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in model.parameters())
    assert model.eval().as_scorer().scores(np.arange(5)).isfinite().all()


def test_the_lstm_runs_under_autocast_on_a_processor_without_bfloat16(python):
    code = """
import torch
from recbole_mm.models.tthm.bilstm import BiLSTM
with torch.autocast("cpu", torch.bfloat16):
    print(BiLSTM(4, 2)(torch.ones(2, 3, 4), torch.tensor([3, 1])).dtype)
"""
    assert python(code, ONEDNN_MAX_CPU_ISA="AVX2").strip() == "torch.float32"


def test_lgmrec_labels_each_modality_with_its_own_name(build, tmp_path):
    ids = build("LGMRec")[1].dataset.item_ids
    Vectors(ids, np.random.default_rng(0).normal(size=(len(ids), 7))).save(tmp_path / "audio.npy")
    model, batches = build("LGMRec", vector_files={"audio": str(tmp_path / "audio.npy")}, use_gpu=False)
    by_width = {modality.features.shape[1]: modality for modality in model.project}
    features = model.frozen_features(model.config, batches.dataset)
    assert_close(model.modality_vectors(), {name: by_width[rows.shape[1]]() for name, rows in features.items()})
