"""Where a model departs from its paper's dense form for speed, the two must agree."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm.blocks import graphs, losses, user_graph
from recbole_mm.models import damrs, pgl
from recbole_mm.models.base import Batch


def top_k_cosines(vectors, k):
    cosines = functional.normalize(vectors) @ functional.normalize(vectors).T
    return torch.zeros_like(cosines).scatter(1, cosines.topk(k).indices, cosines.topk(k).values)


def symmetric(matrix):
    return matrix / (matrix.sum(1)[:, None] * matrix.sum(1)).sqrt()


def test_lattice_learns_the_dense_graph_with_its_gradient(build):
    model, _ = build("LATTICE", modalities=["image"], knn_k=4)
    given, learned = (top_k_cosines(rows[1:], 4) for rows in (model.project[0].features, model.project()[0]))
    expected = (0.1 * symmetric(learned) + 0.9 * symmetric(given)) @ model.split(model.ids)[1][1:]
    behaviour = model.split(graphs.propagate(model.graph, model.ids, 2))[1]
    with_gradient, constant = ((model.vectors()[1] - behaviour)[1:] for _ in range(2))
    assert_close(with_gradient, functional.normalize(expected))
    assert_close(constant, with_gradient)
    weight, probe = model.project[0].layer.weight, torch.randn_like(expected)
    gradients = (torch.autograd.grad(rows, weight, probe) for rows in (with_gradient, functional.normalize(expected)))
    assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_lgmrec_contrasts_against_all_nodes(build):
    model, _ = build("LGMRec")
    factors = [(torch.rand(len(model.ids), 4), torch.randn(4, 64)) for _ in range(2)]
    factors[1][0][::3] *= 1e-9  # as where dropout took the main membership
    batch = Batch(*torch.randint(1, 30, (3, 50)))
    first, second = (model.split(functional.normalize(members @ edges)) for members, edges in factors)
    expected = sum(
        functional.cross_entropy(own[nodes] @ other[1:].T / 0.2, nodes - 1, reduction="sum")
        for nodes, own, other in zip((batch.users, batch.positives), first, second, strict=True)
    )
    assert_close(model.contrast(*factors, batch), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["MGCN", "SMORE"])
def test_mgcn_fuses_a_batch_as_it_fuses_all_nodes(build, name):
    model, batch = build(name, contrastive_weight=1, reg_weight=0)[0], Batch(*torch.randint(1, 30, (3, 40)))
    behaviour, side = (model.batch_rows(nodes, batch) for nodes in model.encode(*model.everyone()))
    contrasts = (
        functional.cross_entropy(functional.normalize(own) @ functional.normalize(other).T / 0.2, torch.arange(40))
        for own, other in zip(side[:2], behaviour[:2], strict=True)
    )
    assert_close(model.loss(batch), sum(contrasts, losses.bpr(*map(torch.add, behaviour, side))))


def test_lightgt_reads_users_in_groups_as_it_reads_them_alone(build):
    model = build("LightGT")[0].eval()
    users = torch.tensor([9, 3, 140, 3, 77, 0])
    assert_close(model.encode(users)[0], torch.cat([model.encode(user[None])[0] for user in users]))


def test_damrs_links_only_pairs_that_every_modality_finds_close():
    torch.manual_seed(0)
    units = [functional.normalize(torch.randn(40, 5)) for _ in range(2)]
    cosines = [unit[1:] @ unit[1:].T for unit in units]
    admissible = (cosines[0] >= cosines[0].mean()) & (cosines[1] >= cosines[1].mean())
    nearest = cosines[0].masked_fill(~admissible, -9).topk(10).indices
    expected = torch.zeros(39, 39).scatter(1, nearest, 1) * admissible
    assert_close(damrs._agreed_graph(units[0], units, 10).toarray(), functional.pad(expected, (1, 0, 1, 0)).numpy())


def test_pgl_builds_its_global_graph_from_the_users_x_items_block():
    pairs = sparse.csr_matrix((np.random.default_rng(0).random((40, 30)) < 0.3).astype(float))
    left, values, right = np.linalg.svd(graphs.normalised(graphs.bipartite(pairs), "symmetric").toarray())
    dense = left[:, :4] * values[:4] * values[12:16] @ right[:4]
    dense[abs(dense) < 1e-3] = 0
    assert_close((pgl._principal_graph(pairs, 16) @ torch.eye(70)).numpy(), dense.astype(np.float32))


def test_dualgnn_fills_short_lists_with_copies():
    counts = sparse.csr_matrix([[0, 0, 0], [3, 0, 1], [0, 2, 0]], dtype=float)
    empty, mixed, single = user_graph._refilled(counts, 6).toarray()
    copies = mixed / np.exp([3, 0, 1])
    copies *= 6 / copies.sum()
    assert (empty.tolist(), single.tolist()) == ([0, 0, 0], [0, 1, 0])
    assert_close(copies, copies.round())
    assert copies[0] * copies[2] > 0


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_mmgcn_equals_its_equations_for_all_nodes_and_for_some(build, depth):
    model, _ = build("MMGCN", n_layers=depth)
    graph, lrelu, results = model.graph @ torch.eye(len(model.ids)), functional.leaky_relu, []
    for branch in model.branches:
        nodes = functional.normalize(torch.cat([branch.users, branch.items()]))
        for layer in branch.layers:
            halves = lrelu(graph @ layer.message(nodes)), lrelu(layer.own(nodes)) + model.ids
            nodes = lrelu(layer.mix(torch.cat(halves, dim=1)))
        results.append(nodes)
    expected, rows = torch.stack(results).mean(0), torch.tensor([200, 3, 200])
    assert_close((model.nodes(), model.nodes(rows)), (expected, expected[rows]))


def test_grcn_attends_along_each_edge_both_ways(build):
    model, _ = build("GRCN", modalities=["text"], routing_rounds=0)
    start = functional.normalize(torch.cat([model.preferences[0], functional.leaky_relu(model.project()[0])]))
    linked = model.edges.rows.times(torch.eye(len(start))) > 0
    attention = (start @ start.T).masked_fill(~linked, -torch.inf).softmax(1).nan_to_num()
    assert_close(model.nodes(model.project())[1], start + attention @ start)
