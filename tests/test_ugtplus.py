"""UGTPlus and its blend against naive forms."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

from recbole_mm.blocks import spectra
from recbole_mm.models.ugtplus import UGTPlus, blend
from recbole_mm.serving.stored_run import StoredRun


def test_its_nodes_equal_its_equations_with_dense_matrices(build):
    model, _ = build("UGTPlus", n_layers=3, embedding_size=8)
    graph = model.eval().graph @ torch.eye(len(model.ids))
    users, items = model.split(model.ids)
    items = items + model.content @ model.project / 2**0.5
    related = torch.cat([0 * users, torch.from_numpy(model.related_items().toarray()).float() @ items])
    mean = sum(graph.matrix_power(layer) for layer in range(4)) / 4 @ torch.cat([users, items])
    assert_close(model.nodes() / 4, mean + related + graph @ related)


def test_full_whitening_evens_out_the_components():
    features = torch.randn(2000, 3) * torch.tensor([100.0, 10, 1]) + 5
    assert spectra.whitened(features, 8, power=1).std(0) == pytest.approx([3**-0.5] * 3, abs=0.03)


@pytest.mark.parametrize("start", [[0.5, 1.0, 1.0], [-20.0, 9.0, 30.0]])
def test_the_blend_finds_the_weights_that_drew_the_held_out_items(start):
    torch.manual_seed(0)
    parts = [blend.Part(torch.randn(4000, 2), torch.randn(100, 2), torch.randn(100, traits)) for traits in (2, 1)]
    truth = torch.tensor([1.0, 0.4, 0.0])
    users, items = blend.joined(parts, truth)
    drawn = 1 + (users @ items[1:].T).softmax(1).multinomial(1).squeeze(1)
    held_out = sparse.csr_matrix((np.ones(4000), (np.arange(4000), drawn)), (4000, 100))
    assert_close(
        blend.fitted(parts, torch.tensor(start), sparse.csr_matrix((4000, 100)), held_out),
        truth,
        atol=0.05,
        rtol=0,
    )


def test_ease_at_full_size_equals_its_closed_form():
    pairs = sparse.random(40, 12, 0.3, "csr", random_state=0).sign()
    inverse = np.linalg.inv((pairs.T @ pairs).toarray() + 3 * np.eye(12))
    owned, offered = spectra.ease_factors(pairs, 12, penalty=3)
    expected = np.eye(12) - inverse / inverse.diagonal()
    assert (owned @ offered.T).fill_diagonal_(0).numpy() == pytest.approx(expected, abs=1e-4)


def test_the_blend_sees_validation_pairs_only(train, monkeypatch):
    given = []
    monkeypatch.setattr(UGTPlus, "before_validation", lambda _, pairs: given.append(pairs))
    stored = StoredRun(train("UGTPlus").folder)
    assert [pairs.indices.tolist() for pairs in given] == [stored.valid.indices.tolist()]
