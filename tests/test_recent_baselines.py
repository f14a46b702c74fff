"""COHESION, GUME, MENTOR, MIGGT, STAIR and TMLP against their papers' equations in dense form."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm.blocks import losses, noise, repeats
from recbole_mm.features.item_graphs import mixed_knn_graph
from recbole_mm.models import miggt, stair, tmlp
from recbole_mm.models.base import Batch
from recbole_mm.models.warm_start import Earlier
from recbole_mm.training.trainer import MultiModalTrainer

unit = functional.normalize


@pytest.fixture
def model_of(build):
    return lambda name, **options: build(name, use_gpu=False, embedding_size=8, **options)


@pytest.fixture
def batch():
    """With many repeats."""
    return Batch(*torch.randint(1, 60, (3, 40), generator=torch.Generator().manual_seed(0)))


def dense(graph):
    return graph @ torch.eye(graph.rows.shape[1])


def symmetric(matrix):
    scale = matrix.sum(1).rsqrt().nan_to_num(posinf=0)
    return scale[:, None] * matrix * scale


def layer_sum(graph, start, depth):
    return sum(graph.matrix_power(layer) @ start for layer in range(depth + 1))


def info_nce(left, right, temperature):
    return functional.cross_entropy(unit(left) @ unit(right).T / temperature, torch.arange(len(left)))


def gap(first, second):
    return (first.mean() - second.mean()).abs() + (first.var() - second.var()).abs()


def without_padding(model, nodes):
    return torch.cat([side[1:] for side in model.split(nodes)])


def assert_same_with_gradients(model, loss, expected):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    assert_close(loss, expected, rtol=1e-4, atol=1e-6)
    assert_close(*(torch.autograd.grad(total, weights) for total in (loss, expected)), rtol=2e-3, atol=2e-5)


def test_dropout_keeps_its_share_and_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(50_001, 3)
    dropped = noise.dropout(ones, 0.3, training=True)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    assert_close(dropped.mean(0), ones[0], rtol=0.015, atol=0)
    assert noise.dropout(ones, 0.3, training=False).equal(ones)


def test_noise_has_its_length_and_leads_away_from_zero():
    torch.manual_seed(0)
    rows = torch.randn(5000, 7)
    moves = (noise.perturbed(rows, 0.1) - rows) * rows.sign()
    assert_close(moves.norm(dim=1), torch.full((5000,), 0.1))
    assert moves.min() >= 0
    assert_close(moves.mean(), 0.1 * unit(torch.rand(5000, 7)).mean(), rtol=0.01, atol=0)


def test_mentor_equals_its_equations_when_the_sample_holds_all_nodes(model_of, batch):
    model, _ = model_of("MENTOR", noise_length=0, contrastive_weight=1, alignment_weight=1, reg_weight=0)
    graph, item_graph = dense(model.graph), dense(model.item_graph)

    def joined(encoders, weights):
        users, items = zip(*(model.split(layer_sum(graph, encoder(), 2)) for encoder in encoders), strict=True)
        users = [rows * weights[:, [place]] for place, rows in enumerate(users)]
        return torch.cat([torch.cat(users, dim=1), item_graph @ torch.cat(items, dim=1)])

    weights = model.modality_weights
    nodes = joined(model.encoders, weights)
    alone = [joined([encoder] * 2, torch.ones_like(weights)) for encoder in (model.id_encoder, *model.encoders)]
    alignment = sum(gap(*pair) for pair in combinations([without_padding(model, y) for y in (nodes, *alone)], 2))
    views = (model.split(joined(half, weights)) for half in (model.noisy_encoders[:2], model.noisy_encoders[2:]))
    contrast = sum(info_nce(first[1:], second[1:], 0.2) for first, second in zip(*views, strict=True))
    expected = losses.bpr(*model.batch_rows(nodes, batch), base=2) + alignment + contrast
    assert_close(torch.cat(model.vectors()), nodes)
    assert_same_with_gradients(model, model.loss(batch), expected)


def test_cohesion_equals_its_equations_on_the_epochs_graphs(model_of, batch):
    model, _ = model_of("COHESION", edge_dropout=0.3, reg_weight=0)
    model.start_epoch()
    graph, branches = dense(model.graph), []
    contents = [model.project_ids(model.items), *(project() for project in model.project)]
    for users, content in zip([model.id_preferences, *model.preferences], contents, strict=True):
        terms = [unit(torch.cat([users, ((model.items**2 + content**2) / 2 + 1e-8).sqrt()]))]
        for _ in range(2):
            spread = graph @ terms[-1]
            terms.append(spread * functional.cosine_similarity(spread, terms[0])[:, None])
        branches.append(sum(terms))
    users, items = model.split(torch.cat([branches[0].detach(), *branches[1:]], dim=1))
    rows = batch.rows(users + dense(model.user_graph) @ users, items + dense(model.item_graph) @ items)
    margins = (rows[0] * (rows[1] - rows[2])).view(40, 3, 8).sum(2)
    expected = -((1 - margins.softmax(1).detach()) * margins).sum(1).sigmoid().log2().mean()
    assert_same_with_gradients(model, model.loss(batch), expected)


def test_gume_equals_its_equations(model_of, batch):
    weights = {"user_contrastive_weight": 1, "contrastive_weight": 1, "alignment_weight": 100, "reg_weight": 0}
    model, batches = model_of("GUME", noise_length=0, **weights)
    first, second = (dense(graph) > 0 for graph in model.item_graphs)
    common, pairs = (first & second).fill_diagonal_(False), torch.tensor(batches.dataset.pairs().toarray()).float()
    assert common.any()
    graph = torch.block_diag(torch.zeros(model.n_users, model.n_users), common.float())
    graph[: model.n_users, model.n_users :], graph[model.n_users :, : model.n_users] = pairs, pairs.T
    graph, spread = symmetric(graph), model.spread_views()
    views = [torch.cat([graph[: model.n_users, model.n_users :] @ rows, rows]) for rows in spread]
    behaviour = layer_sum(graph, model.ids, 3) / 4
    extended = sum(layer_sum(graph, torch.cat([model.interests, rows]), 3) / 4 for rows in spread) / 2
    c, d, e = (model.batch_rows(nodes, batch) for nodes in (behaviour, model.fuse(behaviour, views), extended))
    expected = (
        losses.bpr(*map(torch.add, c, d))
        + 0.1 * e[1].square().sum() / 80
        + 100 * gap(*(without_padding(model, view) for view in views))
        + sum(info_nce(d[side], c[side], 0.4) for side in range(2))
        + sum(info_nce(left[0], right[0], 0.1) for left, right in ((e, d), (d, d), (e, e)))
    )
    assert_same_with_gradients(model, model.loss(batch), expected)


@pytest.mark.parametrize("find", [repeats.exact_distinct, repeats.padded_distinct])
def test_tmlp_equals_its_equations(model_of, batch, monkeypatch, find):
    monkeypatch.setattr(repeats, "exact_distinct", find)
    model, batches = model_of("TMLP", mlp_size=16, contrastive_weight=1)
    similar = mixed_knn_graph(model.frozen_features(model.config, batches.dataset), 10, 0.9, model.config)
    start = unit(torch.cat([model.users, torch.cat([*(project() for project in model.project), model.items], dim=1)]))
    rows = model.batch_rows(layer_sum(dense(model.graph), start, 2), batch)
    links = torch.eye(model.n_items) + torch.tensor(tmlp._pruned(similar, 9).toarray()).float()
    links, items = unit(links, p=1)[batch.items][:, batch.items], unit(torch.cat(rows[1:]))
    closeness = (items @ items.T * (1 - torch.eye(80))).exp()
    expected = losses.bpr(*rows) - ((links * closeness).sum(1) / closeness.sum(1)).log().mean()
    assert_same_with_gradients(model, model.loss(batch), expected)


def test_tmlp_keeps_the_neighbours_with_the_highest_scores(tmp_path):
    torch.manual_seed(0)
    features = {"image": torch.randn(41, 3), "text": torch.randn(41, 3)}
    features["text"][7] = features["text"][0]
    graph = mixed_knn_graph(features, 5, 0.9, {"cache_dir": tmp_path, "device": "cpu"})
    kept, lists, p = tmlp._pruned(graph, 6), [set(row.indices) for row in sparse.csr_matrix(graph)], 1 / 40

    def score(own, other):
        counts = len(own & other), len(own - other), len(other - own), 40 - len(own | other)
        references = p * p, p * (1 - p), p * (1 - p), (1 - p) ** 2
        return sum(n / 40 * math.log(n / 40 / (q + 1e-10) + 1e-10) for n, q in zip(counts, references, strict=True))

    for item, own in enumerate(lists):
        best = sorted(own - {item}, key=lambda other: (-score(own, lists[other]), other))[:6]
        assert dict(kept[item].todok()) == {(0, other): graph[item, other] for other in best}


def test_miggt_equals_its_equations(model_of, batch, monkeypatch):
    rates = {f"{part}dropout": 0 for part in ("feature_", "hidden_", "user_", "content_", "edge_", "")}
    model, batches = model_of("MIGGT", hidden_size=16, reg_weight=10, **rates)
    lists, count = model.lists(), model.n_users + model.n_items
    monkeypatch.setattr(model, "lists", lambda: lists)
    monkeypatch.setattr(torch, "randint_like", lambda *_: batch.negatives)
    pairs = batches.dataset.pairs()
    graph = symmetric(torch.tensor(sparse.bmat([[None, pairs], [pairs.T, None]]).toarray()).float() + torch.eye(count))

    def hop(start, depth):
        return 0.9 * graph @ hop(start, depth - 1) + 0.1 * start if depth else start

    local = hop(torch.cat([model.users, torch.zeros(model.n_items, 8)]), 4)
    for name, network in zip(model.modality_names, model.networks, strict=True):
        local = local + hop(torch.cat([torch.zeros(model.n_users + 1, 8), network()]), {"text": 2, "image": 1}[name])
    listed = local[lists]
    outputs = 0.9 * listed + 0.1 * (model.query(listed) @ model.key(listed).mT / 2).softmax(2) @ listed
    rows = model.batch_rows(outputs[:, 0], batch)
    scores = (outputs[model.n_users + batch.positives] * rows[0][:, None]).sum(2)
    expected = losses.bpr(*rows) - scores.log_softmax(1)[:, 0].mean() + 10 * outputs[:, 0].square().sum() / 16_000
    assert_same_with_gradients(model, model.loss(batch), expected)


def test_miggt_keeps_its_batch_statistics_in_an_update(model_of, batch):
    trained, fresh = (model_of("MIGGT", hidden_size=16)[0] for _ in range(2))
    trained.loss(batch)
    fresh.warm_start(Earlier(trained.state_dict(), trained.as_scorer(), *trained.everyone()))
    assert_close(fresh.final_vectors(), trained.final_vectors())


def test_miggt_has_torchs_prelu():
    rows = torch.randn(6, 4)
    assert_close(miggt._PReLU()(rows), torch.nn.PReLU()(rows))


def test_stair_smooths_adams_direction_and_not_the_decay(model_of):
    model, batches = model_of("STAIR", learning_rate=0.01, weight_decay=3, train_batch_size=64)
    trainer, ratios = MultiModalTrainer(model.config, model), 0.9 * (1 - (torch.arange(8) / 8) ** 0.2)

    def step(start, graph, b):
        return (1 - b) / (1 - b**4) * sum(b**depth * (dense(graph).matrix_power(depth) @ start) for depth in range(4))

    assert_close(torch.cat(model.vectors()), step(model.ids, model.graph, ratios))
    first = second = 0
    for count, examples in enumerate(list(batches)[:3], 1):
        trainer.optimizer.load_state_dict(trainer.optimizer.state_dict())  # as on resuming, which replaces the groups
        rate = trainer.optimizer.param_groups[0]["lr"] = 0.01 / count
        before = model.ids.detach().clone()
        trainer.train_step(examples)
        first, second = 0.9 * first + 0.1 * model.ids.grad, 0.999 * second + 0.001 * model.ids.grad**2
        users, items = model.split(first / (1 - 0.9**count) / ((second / (1 - 0.999**count)).sqrt() + 1e-8))
        direction = torch.cat([users, step(items, model.item_graph, 1 - ratios)])
        assert_close(model.ids.detach(), (1 - rate * 3) * before - rate * direction)


def test_stair_links_each_item_to_others_in_both_directions(model_of):
    model, _ = model_of("STAIR")
    modalities, links = [(torch.randn(model.n_items, 5), k) for k in (1, 5)], torch.zeros(model.n_items, model.n_items)
    for rows, k in modalities:
        cosines = (unit(rows[1:]) @ unit(rows[1:]).T).fill_diagonal_(-2)
        links[1:, 1:] += torch.zeros_like(cosines).scatter(1, cosines.topk(k).indices, 1)
    graph = torch.tensor(model.content_graph(modalities).toarray()).float()
    assert_close(graph[1:], symmetric(links.maximum(links.T))[1:])


@pytest.mark.parametrize("width", [4, 9])
def test_stair_starts_from_the_left_singular_vectors(width):
    torch.manual_seed(0)
    features = torch.randn(50, 6) @ torch.randn(6, 8) + 1
    left = np.linalg.svd((features - features.mean(0)).numpy())[0][:, : min(width, 6)]
    left *= np.sign(left.max(0) + left.min(0)) * (50 / width) ** 0.5
    whitened = stair._whitened(torch.cat([features.mean(0, keepdim=True), features]), width)
    assert_close(whitened, functional.pad(torch.tensor(left), (0, width - left.shape[1], 1, 0)), rtol=1e-3, atol=1e-4)
