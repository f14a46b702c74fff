"""An option that changes a model's equations gives the value that those equations give, in a naive dense form."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing import assert_close

from recbole_mm.models import mvgae
from recbole_mm.models.base import Batch
from recbole_mm.testing.datasets import write_planted

unit = functional.normalize


@pytest.fixture
def made(build):
    """A model, its dense users x items matrix of training pairs, and a batch."""

    def make(name, **options):
        model, batches = build(name, use_gpu=False, train_batch_size=40, **options)
        rows = next(iter(batches))
        batch = Batch(rows["user_id"], rows["item_id"], rows["neg_item_id"])
        return model, torch.from_numpy(batches.dataset.pairs().toarray()), batch

    return make


def adjacency(pairs):
    graph = torch.block_diag(pairs, pairs.T).roll(len(pairs), dims=1)
    scale = graph.sum(1).clamp(min=1).rsqrt()
    return scale[:, None] * graph * scale


def light_gcn(graph, start, depth):
    return sum(torch.linalg.matrix_power(graph, power) @ start for power in range(depth + 1)) / (depth + 1)


def bpr(users, positives, negatives):
    return functional.softplus((users * (negatives - positives)).sum(1))


def test_freedom_trains_its_feature_tables_by_the_modality_loss(made):
    model, _, batch = made("FREEDOM", trainable_features=True, modality_loss_weight=0.5)
    model.loss(batch).backward()
    users = model.vectors()[0][batch.users]
    for modality in model.project:
        table = modality.features.detach().requires_grad_()
        loss = 0.5 * bpr(users, modality.layer(table[batch.positives]), modality.layer(table[batch.negatives])).mean()
        assert_close(modality.features.grad, torch.autograd.grad(loss, table)[0], atol=1e-9, rtol=1e-3)


def test_freedom_without_edge_dropout_trains_on_the_whole_graph(made):
    model, pairs, _ = made("FREEDOM", edge_dropout=0, n_layers=2)
    model.train().start_epoch()
    assert_close(model.vectors()[0], light_gcn(adjacency(pairs), model.ids, 2)[: len(pairs)])


def test_the_learning_rate_falls_by_its_decay_in_fifty_epochs(train):
    rates = set()
    with register_optimizer_step_pre_hook(lambda optimizer, *_: rates.add(optimizer.param_groups[0]["lr"])):
        train("LATTICE", epochs=3, learning_rate=0.01, learning_rate_decay=0.5**50)
    assert sorted(rates) == pytest.approx([0.0025, 0.005, 0.01])


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("MMGCN", {"ids", "branches.0.users", "branches.1.users"}),
        ("MVGAE", {"branches.0.users", "branches.1.users", "branches.2.users", "branches.2.items.features"}),
    ],
)
def test_without_trainable_tables_all_else_gets_a_gradient(made, name, tables):
    model, _, batch = made(name, trainable_tables=False)
    model.loss(batch).backward()
    assert {name for name, weight in model.named_parameters() if weight.grad is None} == tables


def test_mvgae_ranks_against_the_harder_of_two_candidates(made, monkeypatch):
    monkeypatch.setattr(mvgae, "_NOISE", 0)
    model, _, batch = made("MVGAE", candidate_count=2, kl_weight=0, dropout=0)
    expected = 0
    for mean, _ in model.posteriors():
        users, positives, negatives = batch.rows(*model.split(mean.sigmoid()))
        expected += torch.maximum(*(bpr(users, positives, negatives.roll(-shift, 0)) for shift in (0, 1))).sum()
    assert_close(model.loss(batch), expected / np.log(2))


def test_mmgcl_contrasts_its_views_with_a_hard_negative_that_has_another_items_text(made):
    options = {"contrast": "views", "dropout": 0, "text_weight": 1, "n_layers": 2, "contrastive_weight": 0.5}
    model, pairs, batch = made("MMGCL", modalities=["image", "text"], temperature=0.2, **options)
    nodes = light_gcn(adjacency(pairs), torch.cat(model.channels(), dim=1), 2)
    users, positives, negatives = batch.rows(*model.split(nodes))
    hard = torch.cat([positives[:, :-64], negatives[:, -64:]], dim=1)
    users = model.channels.read_user(users)
    positives, negatives, hard = map(model.channels.read_item, (positives, negatives, hard))
    of_items = torch.cat([unit(positives) @ unit(positives).T, torch.cosine_similarity(positives, hard)[:, None]], 1)
    contrast = sum(
        functional.cross_entropy(cosines / 0.2, torch.arange(40)) for cosines in (unit(users) @ unit(users).T, of_items)
    )
    assert_close(model.loss(batch), bpr(users, positives, negatives).mean() + 0.5 * contrast)


def test_grcn_routes_users_towards_the_content_of_their_items(made):
    def attention(receivers, senders, linked):
        return (receivers @ senders.T).masked_fill(linked == 0, -torch.inf).softmax(1).nan_to_num()

    model, pairs, _ = made("GRCN", modalities=["text"], routing_rounds=3)
    users, items = unit(model.preferences[0]), unit(functional.leaky_relu(model.project()[0]))
    for _ in range(3):
        users = unit(users + attention(users, items, pairs) @ items)
    start = torch.cat([users, items])
    assert_close(model.nodes(model.project())[1], start + attention(start, start, adjacency(pairs)) @ start)


def test_pgl_trains_on_its_global_subgraph_and_ranks_on_the_whole_graph(made):
    model, pairs, _ = made("PGL", subgraph="global", embedding_size=64, n_layers=2)
    left, values, right = torch.linalg.svd(adjacency(pairs).double())
    principal = (left[:, :16] * values[:16] * values[48:64] @ right[:16]).float()
    start = torch.cat([model.users, torch.cat([unit(rows) for rows in model.project()], dim=1)])
    for training, graph in (True, principal * (principal.abs() >= 1e-3)), (False, adjacency(pairs)):
        assert_close(model.train(training).vectors()[0], light_gcn(graph, start, 2)[: len(pairs)], atol=1e-3, rtol=0)


def test_lgmrec_with_noisy_ranking_draws_each_hyperedge_with_its_softmax_probability(made):
    model, _, _ = made("LGMRec", noisy_ranking=True)
    shares = torch.tensor([0.1, 0.2, 0.3, 0.4])
    drawn = model.eval().memberships(shares.log()[:, None].repeat(1, 20_000)).argmax(1)
    assert_close(drawn.bincount() / len(drawn), shares, atol=0.015, rtol=0)


def test_lgmrec_passes_messages_through_its_hyperedges_once_for_each_layer(made):
    model, pairs, _ = made("LGMRec", hyper_layer_count=4, n_layers=2, global_weight=0.3)
    behaviour, (local, *logits) = light_gcn(adjacency(pairs), model.ids, 2), model.eval().contents()
    first_item, distant = len(pairs) + 1, 0
    for members in ((rows.T / model.options.temperature).softmax(1) for rows in logits):
        nodes = behaviour
        for _ in range(4):
            nodes = members @ members[first_item:].T @ nodes[first_item:]
        distant += nodes
    assert_close(torch.cat(model.vectors()), behaviour + local + 0.3 * unit(distant), atol=1e-4, rtol=0)


def test_lgmrec_estimates_its_contrast_from_a_sample_of_the_nodes(made):
    model, _, batch = made("LGMRec", contrast_sample_size=50, temperature=1.0)
    factors = [(torch.rand(len(model.ids), 4), torch.randn(4, 64)) for _ in range(2)]
    first, second = (model.split(unit(members @ edges)) for members, edges in factors)
    exact = sum(
        functional.cross_entropy(own[nodes] @ other[1:].T, nodes - 1, reduction="sum")
        for nodes, own, other in zip((batch.users, batch.positives), first, second, strict=True)
    )
    estimates = torch.stack([model.contrast(*factors, batch) for _ in range(50)])
    assert estimates.std() > 0.01
    assert_close(estimates.mean(), exact, atol=0, rtol=1e-3)


def test_lightgt_reads_at_most_history_size_different_items_of_a_user(made):
    model, pairs, _ = made("LightGT", history_size=2)
    read = torch.zeros_like(pairs)
    for users, nodes, filled in model.sequences(torch.arange(len(pairs))):
        for user, slots, used in zip(users, nodes[:, 1:], filled[:, 1:], strict=True):
            read[user] += (slots[used] - len(pairs)).bincount(minlength=pairs.shape[1])
    assert (read <= pairs).all()
    assert read.sum(1).equal(pairs.sum(1).clamp(max=2))


def test_pmgt_without_pretraining_starts_its_items_from_the_untrained_encoder(made):
    model, _, _ = made("PMGT", pretrain_epochs=0)
    with torch.random.fork_rng(devices=[]):
        expected = model.encoder.eval()(model.item_graph.contexts(model.options.context_size))
    model.train().start_epoch()
    assert_close(model.vectors()[1], expected)


def test_mmgcf_averages_ids_and_content_under_a_learned_weight(made):
    model, _, _ = made("MMGCF", weighting="learned", join="mean")
    model.id_logit.data.fill_(np.log(3))
    items, (image, text) = model.split(model.nodes())[1], model.project()
    assert model.id_logit.requires_grad
    assert_close(model.vectors()[1], (0.75 * items + 0.25 * image + 0.25 * text) / 3)


def test_mmgcf_concatenates_unit_vectors_with_the_ids_weighing_as_much_as_all_content(made):
    model, _, _ = made("MMGCF", weighting="normalised", join="concatenate")
    items, (image, text) = model.split(model.nodes())[1], model.project()
    assert_close(model.vectors()[1], model.outer.narrow(torch.cat([2 * unit(items), unit(image), unit(text)], dim=1)))


def test_tthm_takes_a_softmax_over_the_items_of_the_batch_that_the_user_lacks(made):
    model, pairs, batch = made("TTHM", negatives="in_batch")
    users, items = model.eval().vectors()
    scores = users[batch.users] @ items[batch.positives].T / model.options.temperature
    others = (pairs[batch.users][:, batch.positives] > 0).fill_diagonal_(False)
    assert_close(model.loss(batch), functional.cross_entropy(scores.masked_fill(others, -torch.inf), torch.arange(40)))


def test_tthm_without_a_stack_maps_its_branches_linearly(made):
    model, _, _ = made("TTHM", stack_sizes=[], shortcut=False)
    [weight] = model.eval().item_stack.parameters()
    joined = torch.randn(5, weight.shape[1])
    assert_close(model.item_stack(joined), unit(joined @ weight.T))


def test_ugtplusgcn_without_the_blend_ranks_by_the_cosine_of_its_nodes(made):
    model, _, _ = made("UGTPlusGCN", blend=False)
    (users, items), (user_nodes, item_nodes) = model.eval().vectors(), model.split(unit(model.nodes()))
    assert_close(users @ items.T, model.weights * (user_nodes @ item_nodes.T))


def test_ugtplus_cuts_ease_to_the_leading_singular_vectors(made):
    model, pairs, _ = made("UGTPlus", ease_size=1, ease_penalty=3.0)
    _, values, right = torch.linalg.svd(pairs)
    weights = right[0].outer(right[0]) * values[0] ** 2 / (values[0] ** 2 + 3)
    ease = model.fixed_parts[1]
    # The model's decomposition is a randomised one.
    assert_close(ease.users @ ease.items.T, pairs @ weights / (1 - weights.diagonal()), atol=0.02, rtol=0)


def test_itemknncbf_without_unit_modalities_joins_the_features_as_they_are(build, tmp_path):
    folder = write_planted(tmp_path / "planted", 1)  # unlike the encoders', its vectors differ in length
    model, batches = build("ItemKNNCBF", folder, unit_modalities=False, knn_k=5, shrink=2.0)
    joined = torch.cat(list(model.frozen_features(model.config, batches.dataset).values()), dim=1)[1:]
    lengths = joined.norm(dim=1)
    nearest = (joined @ joined.T / (lengths.outer(lengths) + 2)).topk(5)
    expected = torch.zeros(len(joined), len(joined)).scatter(1, nearest.indices, nearest.values)
    assert_close(torch.from_numpy(model.similar.toarray()[1:, 1:]).float(), expected)
