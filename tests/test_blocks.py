"""Each fast block against a naive dense version."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm.blocks import graphs, item_table, losses
from recbole_mm.blocks.item_table import ItemTable
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.blocks.top_k import top_k
from recbole_mm.models.ugt.multiway import Architecture, MultiwayTransformer, Tokens


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gradients(value, *inputs):
    return torch.autograd.grad(value, inputs)


def test_sparse_product_and_its_gradient_equal_the_dense_ones():
    dense = torch.randn(7, 5) * (torch.rand(7, 5) < 0.4)
    dense[2] = 0
    x, weights = torch.randn(5, 3, requires_grad=True), torch.randn(7, 3)
    fast, naive = SparseMatrix(sparse.csr_matrix(dense.numpy())) @ x, dense @ x
    assert_close(fast, naive)
    assert_close(gradients((fast * weights).sum(), x), gradients((naive * weights).sum(), x))


def test_propagation_equals_the_lightgcn_layers_of_torch_geometric():
    from torch_geometric.nn import LGConv

    pairs = sparse.csr_matrix((torch.rand(6, 9) < 0.25).float().numpy())
    edges = torch.tensor(np.array(graphs.bipartite(pairs).nonzero()), dtype=torch.long)
    layers = [torch.randn(15, 4)]
    for _ in range(3):
        layers.append(LGConv()(layers[-1], edges))
    assert_close(graphs.propagate(graphs.adjacency(pairs), layers[0], 3), torch.stack(layers).mean(0))


def test_row_normalisation_leaves_an_empty_row_empty():
    graph = sparse.csr_matrix([[1.0, 3.0], [0.0, 0.0]])
    assert graphs.normalised(graph, "row").toarray().tolist() == [[0.25, 0.75], [0, 0]]


def test_bpr_is_the_negative_log_sigmoid_of_the_margin():
    u, i, j = torch.randn(3, 8, 4)
    assert_close(losses.bpr(u, i, j), -torch.sigmoid((u * i).sum(1) - (u * j).sum(1)).log().mean())


@pytest.mark.parametrize("with_positive", [True, False])
@pytest.mark.parametrize("temperature", [0.021, 0.5])
def test_contrast_equals_equation_5(with_positive, temperature):
    left, right = (functional.normalize(torch.randn(7, 4)).requires_grad_() for _ in range(2))
    temperature = torch.tensor(temperature, requires_grad=True)
    logits = left @ right.T / temperature
    naive = 0
    for matrix in (logits, logits.T):
        for z in range(6):
            others = [column for column in range(6) if with_positive or column != z]
            naive = naive - (matrix[z, z] - matrix[z, others].logsumexp(0)) / 6
    fast = losses.two_way_contrast(left, right, temperature, torch.arange(7) < 6, with_positive=with_positive)
    assert_close(fast, naive)
    assert_close(
        gradients(fast, left, right, temperature), gradients(naive, left, right, temperature), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("columns", [25, 1280, 3001])
def test_top_k_equals_a_full_sort(columns):
    scores = torch.randn(9, columns)
    scores[:, ::7] = -torch.inf
    scores[0, -1] = 9
    assert torch.equal(top_k(scores, 20), scores.argsort(descending=True)[:, :20])


def test_attention_is_shared_and_experts_are_not():
    transformer = MultiwayTransformer(Architecture(8, 2, 2), modalities=2)
    (transformer(Tokens(torch.randn(3, 4, 8)), 1) * torch.randn(3, 8)).sum().backward()
    for block in transformer.blocks:
        assert len(block.attentions) == 1
        assert block.attentions[0].value.weight.grad.any()
        assert block.experts[1].up.weight.grad.any()
        assert block.experts[0].up.weight.grad is None


def test_padding_does_not_reach_the_summary():
    transformer = MultiwayTransformer(Architecture(8, 2, 2), modalities=1)
    states = torch.randn(2, 5, 8)
    padded = transformer(Tokens(states, torch.arange(5).expand(2, 5) < 3), 0)
    assert_close(padded, transformer(Tokens(states[:, :3]), 0))


def test_slices_hand_over_all_of_the_gradient_and_encode_each_item_once(monkeypatch):
    monkeypatch.setattr(item_table, "MIN_SLICE", 1)
    encoder, seen = nn.Embedding(10, 3), []
    table = ItemTable(encoder, (10, 3), slices=4, chunk_size=2)
    weights = torch.randn(8, 10, 3)
    for step, weight in enumerate(weights):
        if step == 4:
            encoder.register_forward_pre_hook(lambda _, items: seen.extend(items[0].tolist()))
            table.chunk_size = 10
        rows = table()
        assert_close(rows, encoder.weight)
        (rows * weight).sum().backward()
    assert sorted(seen) == list(range(10))
    assert_close(encoder.weight.grad + table.pending_gradient, weights.sum(0))
    assert not table.pending_gradient[3::4].any()


def test_evaluation_never_sees_stale_rows(monkeypatch):
    monkeypatch.setattr(item_table, "MIN_SLICE", 1)
    encoder = nn.Embedding(10, 3)
    table = ItemTable(encoder, (10, 3), slices=5, chunk_size=4)
    table()
    nn.init.ones_(encoder.weight)
    assert table().eq(1).all(1).sum() == 2
    assert table.eval()().eq(1).all()


@pytest.mark.parametrize(("n_items", "size"), [(1000, 1792), (100_000, 256), (1_000_000, 64), (50_000_000, 16)])
def test_a_block_of_scores_has_fewer_users_as_the_catalogue_grows(n_items, size):
    blocks = Scorer(np.empty((5000, 0)), np.empty((n_items, 0))).blocks(5000)
    assert [range(5000)[rows].start for rows in blocks] == list(range(0, 5000, size))
    assert blocks[0].stop == size
