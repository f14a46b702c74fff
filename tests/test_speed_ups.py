"""Each fast form against the plain one, and two processes against one."""

import json
import os
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm.blocks import graphs, losses, neighbours, repeats
from recbole_mm.blocks.sparse import Rows, SparseMatrix
from recbole_mm.blocks.top_k import products, top_k
from recbole_mm.features import approximate
from recbole_mm.registry import model_names
from recbole_mm.training import checkpoint, holding


def with_gradients(function, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    result = function(*inputs)
    return result, torch.autograd.grad(result.sin().sum(), inputs)


def test_unit_equals_normalize():
    rows = torch.randn(5, 3)
    assert_close(with_gradients(losses.unit, rows), with_gradients(functional.normalize, rows))


def test_the_penalties_equal_their_plain_forms():
    rows = torch.randn(5, 3)
    assert_close(with_gradients(losses.frobenius_norm, rows), with_gradients(lambda x: x.norm() / 5, rows))
    assert_close(with_gradients(losses.squared_norm, rows), with_gradients(lambda x: x.square().sum() / 10, rows))
    assert_close(with_gradients(losses.mean_square, rows), with_gradients(lambda x: x.square().mean(), rows))


@pytest.mark.parametrize("cosine", [True, False])
def test_a_contrast_on_distinct_rows_equals_that_on_all(cosine):
    ids, tables = (torch.randint(6, (30,)), torch.randint(9, (30,))), torch.randn(2, 9, 4)

    def fast(left, right):
        return losses.info_nce(left[ids[0]], right[ids[1]], 0.3, cosine=cosine, ids=ids)

    def plain(*sides):
        left, right = (functional.normalize(side) if cosine else side for side in sides)
        return functional.cross_entropy(left[ids[0]] @ right[ids[1]].T / 0.3, torch.arange(30))

    assert_close(with_gradients(fast, *tables), with_gradients(plain, *tables), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("n_items", [50, 999, 9001])
def test_top_k_of_scores_laid_out_by_columns(n_items):
    users, items = torch.randn(7, 4).double(), torch.randn(n_items, 4).double()
    assert (top_k(products(users, items), 5) == (users @ items.T).topk(5).indices).all()


@pytest.mark.parametrize("depth", [0, 1, 2, 3, 4])
def test_the_two_sides_add_up_to_the_whole_propagation(depth):
    pairs, nodes = sparse.random(5, 8, 0.5, "csr", random_state=0), torch.randn(13, 3)
    block = SparseMatrix(graphs.normalised_pairs(pairs))

    def by_sides(start):
        users = torch.cat(graphs.propagate_one_side(block, depth, start[:5], from_users=True))
        return (users + torch.cat(graphs.propagate_one_side(block, depth, start[5:]))) / (depth + 1)

    whole = with_gradients(lambda start: graphs.propagate(graphs.adjacency(pairs), start, depth), nodes)
    assert_close(with_gradients(by_sides, nodes), whole)


def test_chosen_rows_equal_those_of_the_whole_product():
    matrix, rows, dense = (
        SparseMatrix(sparse.random(5, 8, 0.5, random_state=0)),
        torch.tensor([4, 0, 4]),
        torch.randn(8, 3),
    )
    assert_close(with_gradients(matrix.chosen_rows(rows), dense), with_gradients(lambda x: (matrix @ x)[rows], dense))


@pytest.mark.parametrize(
    "name", ["VBPR", "MGCN", "SMORE", "SLMRec", "LGMRec", "MMGCN", "DualGNN", "SGFD", "MENTOR", "DiffMM"]
)
def test_holding_gives_exact_losses_and_the_sum_of_the_steps_gradients(build, name):
    model, batches = build(name, train_batch_size=64)
    steps = list(batches)[:3]

    def run(scope):
        torch.manual_seed(0)
        model.zero_grad()
        with holding.holding(scope) as release:
            totals = []
            for batch in steps:
                totals.append(model.calculate_loss(batch))
                totals[-1].backward()
            waiting = sum(weight.grad is None for weight in model.parameters())
            release()
        return waiting, totals, [weight.grad for weight in model.parameters()]

    plain, fast = run(torch.nn.Identity()), run(model)
    assert fast[0] > plain[0]
    assert_close(fast[1:], plain[1:], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("name", ["VBPR", "SLMRec", "MGCN", "LGMRec", "SGFD", "TMFUN", "DAMRS", "BM3", "DiffMM"])
def test_repeats_kept_with_a_count_of_zero_give_the_same_loss(build, monkeypatch, name):
    model, batches = build(name, **{"dropout": 0} if name == "BM3" else {})
    batch, totals = next(iter(batches)), []
    for find in (repeats.exact_distinct, repeats.padded_distinct):
        monkeypatch.setattr(repeats, "exact_distinct", find)
        torch.manual_seed(0)
        totals.append(model.calculate_loss(batch))
    assert_close(*totals)


@pytest.mark.parametrize("name", sorted({*model_names()} - {"TTHM", "LightGT", "UGTNext", "UniSRec", "MoRec"}))
def test_a_step_never_waits_for_the_device(build, monkeypatch, name):
    """Tensors on the meta device have no values, so any step that reads one fails."""
    model, batches = build(name, train_batch_size=64)
    batch = next(iter(batches))
    model.start_epoch()
    model.calculate_loss(batch)  # some build their graphs in an epoch's first step
    monkeypatch.setattr(Rows, "dots", lambda rows, *_: rows.weights.clone())  # torch has no meta kernel for it
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    loss = model.to("meta").calculate_loss(batch.to("meta"))
    loss.backward()
    assert loss.is_meta


@pytest.mark.parametrize("learner", [torch.optim.Adam, torch.optim.SGD])
def test_one_step_that_stands_for_ten_goes_as_far_on_noisy_gradients(learner):
    torch.manual_seed(0)
    gradients, (each, summed) = 0.05 + torch.randn(30, 10, 2000), (torch.zeros(2000) for _ in range(2))
    often, seldom = (learner([weight], lr=0.01) for weight in (each, summed))
    for ten in gradients:
        for each.grad in ten:
            often.step()
        summed.grad = ten.sum(0)
        with holding.standing_for(seldom, 10, 10):
            seldom.step()
    assert float(summed.mean()) == pytest.approx(float(each.mean()), rel=0.15)
    assert seldom.param_groups[0]["lr"] == 0.01


def test_the_trainer_updates_wide_maps_less_often(train, monkeypatch):
    monkeypatch.setattr(holding, "WIDE", 1)
    result = train("VBPR", use_gpu=False, train_batch_size=16, wide_map_interval=4, epochs=1)
    counts = {int(state["step"]) for state in checkpoint.load(result.folder / "last.pt")["optimizer"]["state"].values()}
    assert len(counts) == 2
    assert min(counts) == -(-max(counts) // 4)


def test_approximate_neighbours_are_nearly_the_exact_ones():
    torch.manual_seed(0)
    vectors = (torch.randn(60, 33)[torch.arange(3000) % 60] + torch.randn(3000, 33)) * (1 + torch.rand(3000, 1))
    found, exact = approximate.by_cosine(vectors, 10), neighbours.by_cosine(vectors, 10)
    assert (found.columns[:, :, None] == exact.columns[:, None]).any(2).float().mean() > 0.95
    assert_close(found.scores[:, 0], exact.scores[:, 0])


# With plain gradient descent, the weights after a few steps tell whether the gradients agree.
@pytest.mark.parametrize("model", ["UGT", "VBPR"])
def test_two_processes_reach_the_weights_and_metrics_of_one(train, small_shop, model):
    options = {"learner": "sgd", "learning_rate": 1.0, "epochs": 1, "train_batch_size": 101, "cache_dir": "cache"}
    options |= {"encoder_learning_rate": 1.0, "encoder_pace": 1.0} if model == "UGT" else {"reg_weight": 0}
    options |= {"mirror_gradient": model == "VBPR"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}".split()
    words = [f"--{name}={value}" for name, value in (options | {"model": model, "dataset": small_shop}).items()]
    done = subprocess.run(
        [sys.executable, "-m", *launcher, "-m", "recbole_mm", "train", *words, "--use_gpu=false"],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        timeout=200,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    [folder] = Path("runs").iterdir()
    assert done.stdout.count(str(folder)) == (folder / "log.txt").read_text().count("epoch   1") == 1

    one, start = (train(model, **options | more) for more in ({}, {"epochs": 0}))
    weights = [checkpoint.load(path / "best.pt")["state_dict"] for path in (folder, one.folder, start.folder)]
    trained = [
        name for name, value in weights[1].items() if torch.is_tensor(value) and name != "content.pending_gradient"
    ]
    assert sum(not weights[1][name].equal(weights[2][name]) for name in trained) > 2
    for name in trained:
        assert_close(weights[0][name], weights[1][name], atol=2e-4, rtol=1e-3)
    assert json.loads((folder / "result.json").read_text())["test"] == pytest.approx(one.test, abs=0.005)
    lists = [np.load(path / "per_user.npz")["top_items"] for path in (folder, one.folder)]
    assert np.equal(*lists).mean() > 0.98
