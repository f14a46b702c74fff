"""UniSRec and MoRec: order, the cheaper forms against their equations, and serving. All data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import recbole_mm
from dataset_converters.folder import RawDataset, write_folder
from dataset_converters.vectors import Vectors
from recbole_mm.blocks import noise
from recbole_mm.blocks.histories import Query
from recbole_mm.training import checkpoint

N_ITEMS, LENGTH = 40, 6
FEATURES = np.random.default_rng(0).normal(size=(N_ITEMS, 24))
IN_TIME = {"eval_args": {"order": "TO", "split": {"LS": "valid_and_test"}}, "topk": [1], "valid_metric": "Recall@1"}
COMMON = IN_TIME | {"embedding_size": 32, "history_length": LENGTH, "train_batch_size": 256, "use_gpu": False}
SMALL = {"UniSRec": COMMON | {"n_experts": 3, "inner_size": 32}, "MoRec": COMMON | {"transformer_size": 16}}
VARIANTS = [
    ("UniSRec", {}),
    ("UniSRec", {"transductive": False, "negative_count": 8}),
    ("MoRec", {}),
    ("MoRec", {"loss_type": "binary", "encoder_mode": "exact"}),
]


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    """Users walk a ring of items, half of them each way. Only the order of a history tells which end comes next."""
    rows = [
        (f"u{user}", str((user // 2 + step * (-1) ** user) % N_ITEMS), 1.7e9 + step)
        for user in range(240)
        for step in range(6 + user // 80 * 2)
    ]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]).sample(frac=1, random_state=0)
    folder, vectors = tmp_path_factory.mktemp("data") / "ring", Vectors(list(map(str, range(N_ITEMS))), FEATURES)
    write_folder(RawDataset("synthetic: ring", frame, vectors={"audio": vectors}), folder)
    return folder


@pytest.fixture(scope="module", params=VARIANTS, ids=str)
def run(request, ring, tmp_path_factory):
    name, variant = request.param
    options = SMALL[name] | variant | {"dropout": 0.1, "learning_rate": 0.01, "epochs": 15, "eval_step": 15}
    return recbole_mm.train(name, ring, output_dir=tmp_path_factory.mktemp("run"), **options), options


@pytest.fixture
def fresh(build, ring):
    """A model without noise whose weights are far from their start, and a batch of windows of several lengths."""

    def make(name, **options):
        model, windows = build(name, ring, **SMALL[name] | options)
        for weight in model.parameters():
            weight.data += 0.2 * torch.randn_like(weight)
        return model.eval(), model._batch(next(iter(windows))[:24])

    return make


def histories(batch):
    rows = zip(batch.query.items.tolist(), batch.positives.tolist(), strict=True)
    return [[item for item in items if item] + [last] for items, last in rows]


def naive_state(network, vectors, first_position, activation):
    """The last state of one history without padding, with torch's own attention."""
    states = network.norm(vectors + network.positions[first_position:][: len(vectors)])
    for block in network.blocks:
        heads = (part.unflatten(1, (block.heads, -1)).transpose(0, 1) for part in block.project(states).chunk(3, 1))
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(0, 1).flatten(1)
        states = block.first_norm(states + block.merge(attended))
        states = block.second_norm(states + block.narrow(activation(block.widen(states))))
    return states[-1]


def assert_same_loss_and_gradients(model, loss, expected):
    weights = list(model.parameters())
    assert_close(loss, expected)
    ours, theirs = (torch.autograd.grad(value, weights, materialize_grads=True) for value in (loss, expected))
    assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_it_recovers_a_planted_order(run):
    assert min(run[0].valid["recall@1"], run[0].test["recall@1"]) > 0.9


def test_a_stored_run_answers_a_history_by_its_network(run, build, ring):
    result, options = run
    stored, (model, windows) = recbole_mm.Recommender(result.folder), build(result.model, ring, **options)
    model.load_state_dict(checkpoint.load(result.folder / "best.pt")["state_dict"])
    ids = [None, *windows.dataset.item_ids]
    for history, following in (["4", "5", "6", "7"], "8"), (["7", "6", "5", "4"], "3"):
        items, numbers = stored.for_history(history), torch.tensor([list(map(ids.index, history))])
        assert items[0].item_id == following
        [scores] = model.score_query(Query(torch.tensor([0]), numbers, numbers * 0.0)).tolist()
        assert [score for _, score in items] == pytest.approx([scores[ids.index(item)] for item, _ in items], abs=1e-4)


def test_without_ids_a_new_item_scores_and_leads_on_as_its_twin_does(run, tmp_path):
    result, options = run
    recommender = recbole_mm.Recommender(result.folder)
    (tmp_path / "new.csv").write_text("item\nnew\n")
    Vectors(["new"], FEATURES[8:9]).save(tmp_path / "new.npy")
    recommender.add_items("new.csv", features={"audio": "new.npy"})
    scores = [recommender.for_history(["6", "7"], candidates=[item])[0].score for item in ("8", "new")]
    after = [recommender.for_history(["7", item], candidates=["9"])[0].score for item in ("8", "new")]
    has_ids = result.model == "UniSRec" and options.get("transductive", True)
    assert [first == pytest.approx(second, abs=1e-4) for first, second in (scores, after)] == [not has_ids] * 2


def test_unisrecs_one_pass_equals_a_pass_for_each_prefix(fresh):
    model, batch = fresh("UniSRec")
    adaptor, features = model.adaptor, model.features
    gates = (features @ adaptor.gate[:, :3]).softmax(1)
    items = model.ids + sum(gates[:, [g]] * ((features - adaptor.shifts[g]) @ adaptor.maps[g]) for g in range(3))
    terms = []
    for history in histories(batch):
        for end in range(1, len(history)):
            state = naive_state(model.network, items[history[:end]], 0, functional.gelu)
            terms.append(-(functional.cosine_similarity(state, items[1:]) / 0.07).log_softmax(0)[history[end] - 1])
    assert_same_loss_and_gradients(model, model.loss(batch), torch.stack(terms).mean())


@pytest.mark.parametrize("loss_type", ["in_batch", "binary"])
def test_morecs_one_pass_equals_a_pass_for_each_prefix(fresh, loss_type):
    model, batch = fresh("MoRec", loss_type=loss_type)
    model.popularity[1:] += torch.arange(N_ITEMS)  # on the ring all items are alike
    items = model.heads(model.content.encoder(torch.arange(model.n_items)), model.present)
    torch.manual_seed(0)
    drawn = model.negatives(torch.cat([batch.query.items, batch.positives[:, None]], dim=1))
    slots, terms = [item for history in histories(batch) for item in history], []
    for history, negatives in zip(histories(batch), drawn, strict=True):
        assert not set(negatives.tolist()) & set(history)
        for end in range(1, len(history)):
            first = LENGTH + 1 - len(history)
            scores = items @ naive_state(model.network, items[history[:end]], first, functional.relu)
            if loss_type == "binary":
                pair = torch.stack([scores[history[end]], -scores[negatives[first + end - 1]]])
                terms.append(-functional.logsigmoid(pair).sum())
            else:
                rivals = [history[end], *(item for item in slots if item not in history)]
                terms.append(-(scores[rivals] - model.popularity[rivals].log()).log_softmax(0)[0])
    torch.manual_seed(0)
    assert_same_loss_and_gradients(model, model.loss(batch), torch.stack(terms).mean())


def test_the_experts_dropout_keeps_the_mean(fresh):
    model, _ = fresh("UniSRec", n_experts=1)
    draws = model.adaptor.train()(model.features[1].expand(20_000, -1))
    assert draws.std(0).min() > 0.1
    assert_close(draws.mean(0), model.adaptor.eval()(model.features[1:2])[0], rtol=0, atol=0.03)


def test_sampled_candidates_count_each_item_once_on_average(fresh):
    model, _ = fresh("UniSRec", negative_count=19)
    draws = [model.candidates(torch.tensor([3, 9])) for _ in range(500)]
    assert {len(items) for items, _ in draws} == {21}
    totals = sum(items.bincount(counts, N_ITEMS + 1) for items, counts in draws)
    assert_close(totals / 500, functional.pad(torch.ones(N_ITEMS), (1, 0)), rtol=0.2, atol=0)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.999999])
def test_a_dropout_mask_drops_its_share_in_every_column(rate):
    torch.manual_seed(0)
    mask = noise.dropout_mask(torch.empty(20_001, 6), rate)
    assert_close(mask.mean(0), torch.full((6,), 1 - rate), rtol=0, atol=0.015)


@pytest.mark.parametrize("mode", ["sliced", "exact"])
def test_morec_trains_its_towers_from_raw_content(build, towers, mode):
    encoders = {"text_encoder": towers["bert"], "image_encoder": towers["vit"], "encoder_mode": mode}
    model, windows = build(
        "MoRec", start="towers", trainable_tower_layers=99, transformer_layers=0, train_batch_size=64, **encoders
    )
    assert (model.content.slices > 1) == (mode == "sliced")
    model.calculate_loss(next(iter(windows))).backward()
    for embedder in model.content.encoder.embedders:
        assert any(weight.grad is not None and weight.grad.any() for weight in embedder.tower.parameters())
