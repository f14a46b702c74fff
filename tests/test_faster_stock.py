"""Our forms of LightGCN and EASE against RecBole's own."""

import numpy as np
import pytest
import torch
from recbole.utils import get_model
from torch.testing import assert_close

from dataset_converters.demo import generate_demo


def test_lightgcn_has_the_loss_and_gradients_of_recboles(build):
    ours, batches = build("LightGCN", n_layers=3)
    theirs, batch = get_model("LightGCN")(batches.config, batches.dataset), next(iter(batches))
    assert type(ours) is not type(theirs)
    theirs.to(ours.device).load_state_dict(ours.state_dict())
    losses = [model.calculate_loss(batch.to(ours.device)) for model in (ours, theirs)]
    assert_close(*losses)
    torch.autograd.backward(losses)
    assert_close(*([weight.grad for weight in model.parameters()] for model in (ours, theirs)))


@pytest.mark.parametrize(("n_users", "n_items"), [(90, 40), (40, 90)])
def test_ease_has_the_weights_of_recboles(build, tmp_path, n_users, n_items):
    generate_demo(tmp_path / "demo", n_users=n_users, n_items=n_items)
    ours, batches = build("EASE", tmp_path / "demo", reg_weight=2.0)
    theirs = get_model("EASE")(batches.config, batches.dataset)
    assert type(ours) is not type(theirs) and ours.other_parameter_name == theirs.other_parameter_name
    np.testing.assert_allclose(ours.item_similarity, theirs.item_similarity, atol=1e-5)
