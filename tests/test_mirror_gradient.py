"""The trainer's second step on a batch's negated loss."""

import pytest
import torch
from torch.testing import assert_close

import recbole_mm
from recbole_mm import InputError
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint, holding
from recbole_mm.training.trainer import MultiModalTrainer

MIRRORED = {"mirror_gradient": True, "use_gpu": False, "train_batch_size": 128}


def test_an_epoch_follows_the_papers_rule(build):
    (model, batches), (plain, _) = (build("VBPR", **MIRRORED, mirror_weight=0.3) for _ in range(2))
    steps, optimizer, total = list(batches), torch.optim.Adam(plain.parameters(), model.config["learning_rate"]), 0
    assert len(steps) > 3
    for number, batch in enumerate(steps):
        total += plain.calculate_loss(batch).item()
        for scale in (1,) if number % 3 else (1, -0.3):
            optimizer.zero_grad()
            (scale * plain.calculate_loss(batch)).backward()
            optimizer.step()
    assert MultiModalTrainer(model.config, model)._train_epoch(steps, 0) == pytest.approx(total)
    assert_close(list(model.parameters()), list(plain.parameters()))


def test_held_layers_count_the_second_steps_and_get_the_last_ones_gradient(train, build, monkeypatch):
    monkeypatch.setattr(holding, "WIDE", 1)
    options = MIRRORED | {"mirror_interval": 1, "wide_map_interval": 3}
    state = checkpoint.load(train("VBPR", epochs=1, **options).folder / "last.pt")["optimizer"]["state"]
    steps = 2 * len(build("VBPR", **options)[1])
    assert {int(entry["step"]) for entry in state.values()} == {steps, -(-steps // 3)}


def test_it_resumes_exactly_with_a_table_of_encoded_items(train):
    stopped, whole = (train("UGT", epochs=epochs, **MIRRORED) for epochs in (1, 2))
    assert recbole_mm.resume(stopped.folder, epochs=2).history == whole.history


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("BPR", {"mirror_gradient": True}, "BPR takes RecBole's own training steps"),
        ("ItemKNNCBF", {"mirror_gradient": True}, "ItemKNNCBF is computed from the data"),
        ("VBPR", {"mirror_weight": 0.1}, "mirror_gradient is off"),
        ("VBPR", {"mirror_interval": 2}, "mirror_gradient is off"),
        ("VBPR", {"mirror_gradient": True, "mirror_interval": 0}, "mirror_interval must be at least 1"),
    ],
)
def test_it_is_refused_where_it_would_do_nothing(model, options, reason):
    with pytest.raises(InputError, match=reason):
        Settings(model, "nowhere", options=options)
