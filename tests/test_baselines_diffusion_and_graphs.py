"""DiffMM, MMSSL, MICRO, LayerGCN and SelfCF against their dense equations."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional
from torch.nn.functional import normalize
from torch.testing import assert_close

import recbole_mm
from recbole_mm import InputError
from recbole_mm.blocks import losses, noise
from recbole_mm.blocks.sparse import Rows
from recbole_mm.models.base import Batch
from recbole_mm.models.diffmm.denoiser import Denoiser
from recbole_mm.models.mmssl import Critic
from recbole_mm.settings import Settings


@pytest.fixture
def model_of(build):
    return lambda name, **options: build(name, use_gpu=False, **options)[0]


@pytest.fixture
def batch():
    return Batch(*torch.randint(1, 30, (3, 40), generator=torch.Generator().manual_seed(0)))


def pairs_of(model):
    return torch.from_numpy(model.train_pairs.toarray())


def bipartite(pairs):
    upper = functional.pad(pairs, (len(pairs), 0, 0, pairs.shape[1]))
    return upper + upper.T


def symmetric(matrix):
    return matrix / (matrix.sum(1)[:, None] * matrix.sum(1)).sqrt().clamp(min=1e-9)


def assert_same_loss(fast, plain, weights):
    assert_close(fast, plain, rtol=1e-4, atol=1e-6)
    assert_same_gradients(fast, plain, weights)


def assert_same_gradients(fast, plain, weights):
    weights = list(weights)
    for found, wanted in zip(
        *(torch.autograd.grad(loss, weights, retain_graph=True) for loss in (fast, plain)), strict=True
    ):
        assert wanted.norm() > 0
        assert (found - wanted).norm() < 1e-3 * wanted.norm()


def test_dense_rows_are_those_of_the_matrix():
    matrix, rows = sparse.random(6, 8, 0.4, "csr", np.float32, random_state=0), [4, 0, 5]
    assert_close(Rows(matrix).dense(torch.tensor(rows)).numpy(), matrix[rows].toarray())


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    result = noise.dropout(torch.ones(10_000), 0.75)
    assert result.unique().tolist() == [0, 4]
    assert float(result.mean()) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("bounded", [True, False])
def test_a_candidate_can_be_left_out_of_each_denominator(monkeypatch, bounded):
    monkeypatch.setattr(losses, "_LOGITS_A_BLOCK", 1)
    left, right, excluded = (
        torch.randn(70, 4).requires_grad_(),
        torch.randn(9, 4).requires_grad_(),
        torch.arange(70) % 9,
    )
    plain = (left @ right.T).masked_fill(functional.one_hot(excluded).bool(), -torch.inf).logsumexp(1).sum()
    fast = losses.log_partition(left, right, torch.ones(70), bounded=bounded, excluded=excluded)
    assert_same_loss(fast, plain, [left, right])


def test_layergcn_equals_its_equations(model_of, batch):
    model = model_of("LayerGCN", edge_dropout=0, reg_weight=0.1)
    graph, layer, total = symmetric(bipartite(pairs_of(model))), model.ids, 0
    for _ in range(4):
        layer = functional.cosine_similarity(graph @ layer, model.ids)[:, None] * (graph @ layer)
        total = total + layer
    penalty = sum(rows.square().sum() for rows in model.batch_rows(model.ids, batch)) / 2
    plain = losses.bpr(*model.batch_rows(total, batch), reduction="sum") + 0.1 * penalty
    assert_same_loss(model.loss(batch), plain, [model.ids])


def test_layergcn_prunes_by_degree_and_uniformly_in_turn(model_of):
    model = model_of("LayerGCN", edge_dropout=0.7)
    weights = model.weighted_pairs
    kept = [weights[model.draw_graph()[: model.n_users, model.n_users :].nonzero()] for _ in range(40)]
    assert {draw.size for draw in kept} == {int((1 - 0.7) * weights.nnz)}
    assert np.mean(kept[1::2]) == pytest.approx(weights.data.mean(), rel=0.02)
    assert np.mean(kept[::2]) > 1.05 * weights.data.mean()


def test_selfcf_equals_its_equations_on_a_graph_that_loses_each_direction_apart(model_of, batch):
    model = model_of("SelfCF", dropout=0, reg_weight=0.1)
    whole, predict = symmetric(bipartite(pairs_of(model))), model.predictor
    torch.manual_seed(1)
    rate, graph = torch.rand(()), whole.clone()
    graph[whole > 0] *= (torch.rand(int((whole > 0).sum())) >= rate) / (1 - rate)
    users, items, _ = model.batch_rows((model.ids + graph @ model.ids + graph @ graph @ model.ids) / 3, batch)
    cosines = (functional.cosine_similarity(predict(a), b.detach()).mean() for a, b in [(users, items), (items, users)])
    plain = 0.05 * (users.square().sum() + items.square().sum()) - sum(cosines) / 2
    torch.manual_seed(1)
    assert_same_loss(model.loss(batch), plain, model.parameters())

    users, items = model.split((model.ids + whole @ model.ids + whole @ whole @ model.ids) / 3)
    assert_close(
        model.as_scorer().scores(np.arange(model.n_users)), predict(users) @ items.T + users @ predict(items).T
    )


@pytest.mark.parametrize("name", ["LayerGCN", "SelfCF"])
def test_a_model_that_reads_no_content_needs_none_and_names_no_encoder(train, name):
    Path("plain").mkdir()
    rows = "".join(f"{user}\t{(user + 3 * step) % 40}\n" for user in range(30) for step in range(6))
    Path("plain/plain.inter").write_text("user_id:token\titem_id:token\n" + rows)
    folder = train(name, Path("plain"), epochs=1).folder
    assert len(recbole_mm.Recommender(folder).recommend("3", 5)) == 5
    assert train(name, epochs=1).encoders == {}
    with pytest.raises(InputError, match=f"shuffle_content would have no effect: {name} reads no content"):
        Settings(name, "nowhere", options={"shuffle_content": True})


def test_micro_equals_its_equations(model_of, batch):
    def knn(rows):
        cosines = normalize(rows[1:]) @ normalize(rows[1:]).T
        return symmetric(torch.zeros_like(cosines).scatter(1, *cosines.topk(4)[::-1]))

    model = model_of(
        "MICRO", modalities=["image"], knn_k=4, contrast_sample_size=None, contrastive_weight=1, reg_weight=0
    )
    view = (0.9 * knn(model.project[0].features) + 0.1 * knn(model.project()[0])) @ model.split(model.ids)[1][1:]
    graph = normalize(bipartite(pairs_of(model)) + torch.eye(len(model.ids)), p=1)
    users, items = model.split((model.ids + graph @ model.ids + graph @ graph @ model.ids) / 3)
    plain = losses.bpr(*batch.rows(users, items + functional.pad(normalize(view), (0, 0, 1, 0))))
    plain = plain + micro_contrast(normalize(view), normalize(view))
    assert_same_loss(model.loss(batch), plain, [model.ids, model.project[0].layer.weight])
    assert_same_loss(model.loss(batch), plain, [model.ids])  # on the graph that the first step left


def micro_contrast(view, fused):
    across, within = (view @ fused.T / 0.5).exp(), (view @ view.T / 0.5).exp()
    return -(across.diag() / (across.sum(1) + within.sum(1) - within.diag())).log().mean()


def test_micros_sampled_contrast_is_unbiased(model_of, monkeypatch):
    model, rows = model_of("MICRO", contrast_sample_size=2), torch.randn(2, 5, 3, requires_grad=True)
    samples = list(combinations(range(5), 2))
    orders = iter(samples)
    monkeypatch.setattr(torch, "randperm", lambda *_, **__: torch.tensor([*next(orders), 0, 0, 0]))
    view, fused = normalize(rows, dim=2)
    mean = sum(model.contrast(view, fused) for _ in samples) / len(samples)
    assert_same_loss(mean, micro_contrast(view, fused), [rows])


def test_mmssl_equals_its_equations_and_shows_the_critic_their_rows(model_of, batch, monkeypatch):
    model, shown = model_of("MMSSL", dropout=0, vector_reg_weight=0, content_reg_weight=0.1, critic_batch_size=9), []
    pairs, (users, items) = pairs_of(model), model.split(model.ids)
    to_users, to_items = (side / side.sum(1, keepdim=True).clamp(min=1).sqrt() for side in (pairs, pairs.T))
    contents = [(to_users @ rows, to_items @ to_users @ rows) for rows in model.project()]
    second = (to_users @ to_items @ to_users @ items).softmax(1)
    users = (users + to_users @ items + second) / 3 + 0.55 * sum(normalize(rows) for rows, _ in contents)
    items = (items + to_items @ to_users @ items + (to_items @ second).softmax(1)) / 3
    items = items + 0.55 * sum(normalize(rows) for _, rows in contents)
    penalty = sum(rows.square().sum() for pair in contents for rows in pair) / (2 * model.n_items)
    monkeypatch.setattr(torch, "randperm", lambda count, **_: torch.arange(count))
    monkeypatch.setattr(model.critic, "loss", lambda *rows: shown.extend(rows) or torch.zeros(()))
    plain = losses.bpr(*batch.rows(users, items)) + 0.1 * penalty
    assert_same_loss(model.loss(batch), plain, [model.ids, *model.project.parameters()])

    def profiles(users, items):
        return normalize((users @ items.T * (1 - pairs))[1:10, 1:])

    real = normalize(pairs[1:10, 1:].softmax(1) + 100 * profiles(users, items))
    assert_close(shown, [torch.cat([profiles(*pair) for pair in contents]), real, 1e-4])


def test_one_pass_of_the_critic_gives_each_player_its_own_gradient():
    torch.manual_seed(0)
    critic, fake, real = Critic(13, 6).eval(), torch.randn(8, 12, requires_grad=True), torch.randn(4, 12).repeat(2, 1)
    torch.manual_seed(1)
    share = torch.rand(8, 1)
    mixed = (share * real + (1 - share) * fake.detach()).requires_grad_()
    slopes = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)[0].norm(dim=1)
    plain = critic(fake.detach()).mean() - critic(real).mean() + 0.3 * (slopes - 1).square().mean()
    torch.manual_seed(1)
    fast = critic.loss(fake, real[:4], 0.01)
    # Without dropout, the second batch norm cancels the bias of the first.
    assert_same_loss(fast, plain, [weight for name, weight in critic.named_parameters() if name != "head.0.bias"])
    assert_same_gradients(fast, -0.01 * critic(fake).mean(), [fake])


def test_mmssl_without_a_critic_refuses_its_options(model_of, batch):
    model = model_of("MMSSL", adversarial_weight=0)
    model.loss(batch).backward()
    assert all(weight.grad is not None and "critic" not in name for name, weight in model.named_parameters())
    with pytest.raises(InputError, match="critic_size would have no effect"):
        Settings("MMSSL", "nowhere", options={"adversarial_weight": 0, "critic_size": 8})


def schedule():
    levels = torch.linspace(1e-5, 2e-3, 5, dtype=torch.float64)
    b = torch.tensor([1e-4, *(1 - (1 - levels[t]) / (1 - levels[t - 1]) for t in range(1, 5))], dtype=torch.float64)
    return b, (1 - b).cumprod(0)


def denoised(denoiser, rows, times):
    angles = times[:, None] * 10000 ** (-torch.arange(5) / 5)
    hidden = (rows @ denoiser.item_inputs[1:] + denoiser.time(torch.cat([angles.cos(), angles.sin()], dim=1))).tanh()
    return hidden @ denoiser.item_outputs[1:, :-1].T + denoiser.item_outputs[1:, -1]


def test_the_denoisers_loss_equals_that_on_dense_rows(model_of):
    model, users = model_of("DiffMM"), torch.arange(1, 60)
    denoiser, rows = model.denoisers[0], pairs_of(model)[users, 1:]
    contents, ids = torch.randn(2, model.n_items, 8)
    a = schedule()[1]
    weights = torch.cat([torch.ones(1), (a / (1 - a))[:-1] - (a / (1 - a))[1:]]).float()
    torch.manual_seed(1)
    times = torch.randint(5, users.shape)
    noisy = a[times, None].sqrt().float() * rows + (1 - a[times, None]).sqrt().float() * torch.randn(rows.shape)
    result = denoised(denoiser, noise.dropout(noisy, 0.5), times)
    plain = (weights[times] * (result - rows).square().mean(1)).mean()
    plain = plain + 5 * (result @ contents[1:] - rows @ ids[1:]).square().mean()
    torch.manual_seed(1)
    assert_same_loss(denoiser.loss(model.pairs, users, contents, ids, 5), plain, denoiser.parameters())


def test_the_reverse_steps_equal_those_on_dense_rows(model_of, monkeypatch):
    monkeypatch.setattr("recbole_mm.models.diffmm.denoiser._BLOCK_USERS", 16)
    model, users, (b, a) = model_of("DiffMM"), torch.arange(1, 60), schedule()
    denoiser, rows = Denoiser(model.n_items, 32), pairs_of(model)[users, 1:]
    for t in range(4, -1, -1):
        before, result = a[t - 1] if t else 1, denoised(denoiser, rows, torch.full(users.shape, t))
        rows = (b[t] * before**0.5 * result + (1 - before) * (1 - b[t]) ** 0.5 * rows) / (1 - a[t])
    assert_close(rows.gather(1, denoiser.generate(model.pairs, users, 3) - 1), rows.topk(3).values)


@pytest.mark.parametrize("contrast", ["pairs", "main"])
def test_diffmm_equals_its_equations(model_of, batch, contrast):
    model = model_of("DiffMM", contrast=contrast, contrastive_weight=1, edge_dropout=0, generated_k=2, reg_weight=0.01)
    model.modality_logits.data = torch.tensor([0.5, -0.5])
    model.start_epoch()
    pairs, loops, (users, items) = pairs_of(model), torch.eye(len(model.ids)), model.split(model.ids)
    graph, nodes, views = symmetric(bipartite(pairs) + loops), 0, []
    for weight, rows, top in zip(model.modality_logits.softmax(0), model.project(), model.generated, strict=True):
        generated = symmetric(
            bipartite(torch.zeros_like(pairs).index_put((model.active_users[:, None], top), torch.ones(()))) + loops
        )
        start = torch.cat([users, normalize(functional.leaky_relu(rows, 0.2))])
        first = graph @ start
        nodes = nodes + weight * (
            first + graph @ torch.cat([model.split(first)[0], items]) + 0.2 * generated @ model.ids
        )
        views.append((loops + graph) @ generated @ start)
    nodes = nodes + graph @ nodes + 0.5 * normalize(nodes)
    plain = losses.bpr(*model.batch_rows(nodes, batch)) + 0.01 * model.ids.square().sum()
    for pair in [views] if contrast == "pairs" else [(nodes, view) for view in views]:
        for own, left, right in zip(
            (batch.users, batch.positives), *(model.split(normalize(side)) for side in pair), strict=True
        ):
            plain = plain + functional.cross_entropy(left[own] @ right[1:].T / 0.5, own - 1)
    assert_same_loss(model.loss(batch), plain, [model.ids, model.modality_logits, *model.project.parameters()])


def test_diffmm_ranks_with_the_graphs_that_were_saved_with_its_weights(model_of):
    model, loaded = model_of("DiffMM"), model_of("DiffMM")
    model.start_epoch()
    assert not model.final_vectors()[0].allclose(loaded.final_vectors()[0])
    loaded.load_state_dict(model.state_dict())
    assert_close(loaded.final_vectors(), model.final_vectors())
