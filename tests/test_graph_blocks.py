"""The baselines' shared blocks against naive dense versions."""

import math

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm.blocks import graphs, layers, losses, neighbours
from recbole_mm.blocks.edges import Edges
from recbole_mm.features import item_graphs
from recbole_mm.models.pmgt.contexts import ContextGraph


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_pairs(rows, columns, density):
    dense = (torch.rand(rows, columns) < density).float()
    dense[0] = dense[:, 0] = 0
    return dense, sparse.csr_matrix(dense.numpy())


def assert_same_with_gradients(fast, naive, *inputs):
    assert_close(fast, naive, rtol=1e-4, atol=1e-4)
    probe = torch.randn_like(naive)
    assert_close(*(torch.autograd.grad(value, inputs, probe) for value in (fast, naive)), rtol=1e-4, atol=1e-4)


def test_weighted_edges_and_their_dots():
    dense, pairs = random_pairs(7, 9, 0.4)
    edges = Edges(pairs)
    left, right, weights = (torch.randn(shape, requires_grad=True) for shape in ((7, 3), (9, 3), (pairs.nnz,)))
    naive = torch.zeros(7, 9).masked_scatter(dense > 0, weights) @ right
    assert_same_with_gradients(edges.times(weights, right), naive, weights, right)
    assert_same_with_gradients(edges.dots(left, right), (left @ right.T)[dense > 0], left, right)


def test_edges_renormalise_on_what_is_left():
    graph = graphs.bipartite(random_pairs(7, 9, 0.4)[1])
    edges, kept = Edges(graph), (torch.arange(16) % 3 > 0).float()
    weights = edges.normalised(kept[edges.senders] * kept[edges.receivers])
    left = sparse.csr_matrix(graph.toarray() * np.outer(kept, kept))
    assert_close(edges.times(weights, torch.eye(16)).numpy(), graphs.normalised(left, "symmetric").toarray())


def test_sum_mean_and_last_layer_with_self_loops():
    _, pairs = random_pairs(4, 5, 0.5)
    graph, x = graphs.adjacency(pairs, "row", self_loops=True), torch.randn(9, 2)
    dense = torch.tensor(graphs.bipartite(pairs).toarray()) + torch.eye(9)
    dense /= dense.sum(1, keepdim=True)
    assert_close(graphs.propagate(graph, x, 2, combine="sum"), x + dense @ x + dense @ dense @ x)
    assert_close(graphs.power(graph, x, 2), dense @ dense @ x)


def test_thinning_drops_mostly_busy_edges_and_only_in_training():
    dense = torch.eye(41)
    dense[:20, :20] = 1  # 400 edges of weight 1/20, and 21 of weight 1
    pairs = sparse.csr_matrix(dense.numpy())
    graph = graphs.thinned_adjacency(pairs, dropout=0.8)
    graph.redraw()
    drawn = (graph @ torch.eye(82))[:41, 41:]
    kept = (drawn > 0).float()
    assert kept.sum() == int(0.2 * 421)
    assert kept[20:].sum() >= 17
    assert_close(drawn, kept / (kept.sum(1, keepdim=True) * kept.sum(0)).sqrt().clamp(min=1))
    assert_close(graph.eval() @ torch.eye(82), graphs.adjacency(pairs) @ torch.eye(82))


@pytest.mark.parametrize("weighted", [True, False])
def test_the_content_graph_equals_a_dense_top_k_without_padding(tmp_path, weighted):
    features = torch.rand(700, 6) ** 3
    cosines = functional.normalize(features[1:]) @ functional.normalize(features[1:]).T
    top = cosines.topk(5)
    dense = torch.zeros_like(cosines).scatter(1, top.indices, top.values if weighted else torch.ones_like(top.values))
    dense = functional.pad(dense / (dense.sum(1)[:, None] * dense.sum(1)).sqrt(), (1, 0, 1, 0))
    config = {"cache_dir": tmp_path, "device": "cpu"}
    for _ in ("computed", "cached"):
        assert_close(item_graphs.knn_graph(features, 5, config, weighted=weighted).toarray(), dense.numpy())
    assert len(list(tmp_path.rglob("*.npz"))) == 1


def test_text_keeps_its_weight_and_the_others_share_the_rest():
    assert item_graphs.modality_weights(["image", "text", "audio"], 0.8) == pytest.approx([0.1, 0.8, 0.1])
    assert item_graphs.modality_weights(["image", "audio"], 0.8) == [0.5, 0.5]
    assert item_graphs.modality_weights(["text"], 0.8) == [1]


def test_shared_counts_equal_the_dense_product():
    dense, pairs = random_pairs(1100, 12, 0.3)
    counts = (dense @ dense.T).fill_diagonal_(0)
    counts[counts < 2] = 0
    assert_close(neighbours.shared_counts(pairs, at_least=2).toarray(), counts.numpy())
    top = counts.sort(descending=True, stable=True)
    largest = torch.zeros_like(counts).scatter(1, top.indices[:, :3], top.values[:, :3])
    assert_close(neighbours.shared_counts(pairs, at_least=2, k=3).toarray(), largest.numpy())


@pytest.mark.parametrize("cosine", [True, False])
def test_info_nce_is_cross_entropy_over_the_batch(monkeypatch, cosine):
    monkeypatch.setattr(losses, "_LOGITS_A_BLOCK", 1)
    left, right = (torch.randn(70, 5).mul(3).requires_grad_() for _ in range(2))
    logits = functional.normalize(left) @ functional.normalize(right).T if cosine else left @ right.T
    naive = functional.cross_entropy(logits / 0.2, torch.arange(70))
    assert_same_with_gradients(losses.info_nce(left, right, 0.2, cosine=cosine), naive, left, right)


def test_the_forms_of_bpr_and_of_the_penalties():
    u, i, j = torch.randn(3, 8, 4)
    assert_close(losses.bpr(u, i, j, base=2, reduction="sum"), losses.bpr(u, i, j) * 8 / math.log(2))
    assert_close(losses.squared_norm(u, i), (u.norm() ** 2 + i.norm() ** 2) / 16)
    assert_close(losses.frobenius_norm(u, i), (u.norm() + i.norm()) / 8)
    assert_close(losses.mean_square(u, i), (u.norm() ** 2 + i.norm() ** 2) / 32)


def test_mapping_some_items_equals_mapping_all():
    (project,), items = layers.FeatureMaps([torch.randn(9, 4)], 3, trainable=True), torch.tensor([5, 2, 5, 8])
    assert_same_with_gradients(project(items), project()[items], *project.parameters())


def test_contexts_hold_near_items_and_partners_are_labelled_truly():
    path = np.zeros((7, 10), np.float32)
    for user in range(1, 7):
        path[user, user : user + 2] = 1  # items 1 to 7 form a path; 8 and 9 stand alone
    graph = ContextGraph(sparse.csr_matrix(path), min_shared=1)
    contexts = graph.contexts(5).tolist()
    assert (contexts[1][0], sorted(contexts[1][1:4]), contexts[1][4:]) == (1, [2, 3, 4], [0, 0])
    assert contexts[8] == [8, 0, 0, 0, 0, 0]
    partners, linked = graph.partners(np.array([4] * 20), 5, 10)
    assert all(sorted(row[:2]) == [3, 5] for row in partners.tolist())
    assert set(partners.flatten().tolist()) == set(range(1, 10)) - {4}
    assert torch.equal(linked, (partners - 4).abs() == 1)
