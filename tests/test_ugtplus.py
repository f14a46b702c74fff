"""UGTPlus and its blend against naive forms."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn.functional import normalize
from torch.testing import assert_close

from dataset_converters.vectors import Vectors
from recbole_mm.blocks import spectra
from recbole_mm.models.base import Batch
from recbole_mm.models.ugtplus import UGTPlus, blend
from recbole_mm.serving.stored_run import StoredRun


def dense_parts(model):
    """Each head's y, and the weights of the items in each user's history."""
    pairs = torch.from_numpy(model.train_pairs.toarray()).float()
    spread = torch.eye(model.n_items) + torch.from_numpy(model.related_items().toarray()).float()
    tables = [spread @ (head["ids"] + model.content @ head["project"] / 2**0.5) for head in model.heads]
    return tables, pairs * (pairs.sum(0) + 1) ** -model.options.history_damping


def test_its_loss_and_gradients_equal_a_dense_form_that_leaves_each_target_out(build, monkeypatch):
    model, _ = build("UGTPlus", head_count=2, embedding_size=8, id_dropout=0, negative_count=30, use_gpu=False)
    monkeypatch.setattr(torch, "randint", lambda high, size, **_: torch.arange(*size) * 7 % high)
    users, items = (torch.from_numpy(axis[::9].copy()).long() for axis in model.train_pairs.nonzero())
    tables, histories = dense_parts(model)
    negatives, terms = torch.from_numpy(model.histories.rows.columns.numpy()[np.arange(30) * 7]).long(), []
    for table, own_users, own_items in zip(tables, users.tensor_split(2), items.tensor_split(2), strict=True):
        queries = normalize(histories[own_users].scatter(1, own_items[:, None], 0) @ table)
        logits = queries @ normalize(table).T / model.options.temperature
        terms.append(logits[:, negatives].logsumexp(1) - logits.gather(1, own_items[:, None])[:, 0])
    ours, naive = model.loss(Batch(users, items, items)), torch.cat(terms).mean()
    assert_close(ours, naive)
    assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (ours, naive)), atol=1e-4, rtol=1e-3)


def test_a_user_with_one_item_moves_no_weight(build, tmp_path):
    (folder := tmp_path / "lone").mkdir()
    rows = "".join(f"u{user}\ti{(user + step) % 9}\n" for user in range(20) for step in range(1 if user < 5 else 6))
    (folder / "lone.inter").write_text("user_id:token\titem_id:token\n" + rows)
    Vectors([f"i{item}" for item in range(9)], np.eye(9, dtype=np.float32)).save(tmp_path / "text.npy")
    model, _ = build("UGTPlus", folder, vector_files={"text": str(tmp_path / "text.npy")}, topk=[2], use_gpu=False)
    users = np.flatnonzero(model.train_pairs.getnnz(axis=1) == 1)
    items = torch.from_numpy(model.train_pairs[users].indices).long()
    model.loss(Batch(torch.from_numpy(users), items, items)).backward()
    assert len(users) >= 5 and not any(weight.grad.any() for weight in model.parameters())


def test_it_ranks_by_the_moving_average_of_its_steps_and_by_popularity(build):
    model, batches = build("UGTPlus", blend=False, id_dropout=0, average_decay=0.75, use_gpu=False)
    first, histories = dense_parts(model)
    for head in model.heads:
        torch.nn.init.normal_(head["ids"], std=0.05)
    for training in (False, True):  # only a training step counts
        model.train(training).calculate_loss(next(iter(batches)))
    tables = [0.75 * old + 0.25 * new for old, new in zip(first, dense_parts(model)[0], strict=True)]
    cosines = torch.stack([normalize(histories @ table) @ normalize(table).T for table in tables]).mean(0)
    users, items = model.final_vectors()
    assert_close(users @ items.T, cosines / model.options.temperature + 0.8 * histories.sign().sum(0).log1p())


def test_weights_from_a_machine_whose_principal_axes_point_the_other_way_give_the_same_scores(build):
    model, _ = build("UGTPlus")
    before = model.as_scorer().scores(np.arange(9))
    flipped = {name: -value for name, value in model.state_dict().items() if name.endswith(("content", "project"))}
    model.load_state_dict(model.state_dict() | flipped)
    assert_close(model.as_scorer().scores(np.arange(9)), before)


@pytest.mark.parametrize(("options", "steps"), [({}, 8), ({"repeatable": True}, 8), ({"min_steps": 3}, 3)])
def test_an_epoch_has_its_least_number_of_steps_and_every_pair(build, options, steps):
    model, batches = build("UGTPlus", **options)
    assert len(batches) == len(sizes := list(map(len, batches))) == steps and sum(sizes) == model.train_pairs.nnz


def test_the_nodes_of_ugtplusgcn_equal_its_equations_with_dense_matrices(build):
    model, _ = build("UGTPlusGCN", n_layers=3, embedding_size=8, use_gpu=False)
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
