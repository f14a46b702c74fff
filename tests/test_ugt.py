import json
import shutil

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm import InputError
from recbole_mm.features import frozen
from recbole_mm.settings import Settings
from recbole_mm.training import checkpoint


def starts(towers):
    from_towers = {"start": "towers", "image_encoder": towers["vit"], "text_encoder": towers["bert"]}
    return {"scratch": {}, "towers": from_towers, "unfrozen": from_towers | {"trainable_tower_layers": 1}}


def dense_graph(batches):
    pairs = torch.tensor(batches.pairs.toarray())
    n_users, n_items = pairs.shape
    graph = torch.zeros(n_users + n_items, n_users + n_items)
    for user, item in pairs.nonzero():
        graph[user, n_users + item] = graph[n_users + item, user] = (pairs[user].sum() * pairs[:, item].sum()) ** -0.5
    return pairs, graph


@pytest.mark.parametrize("layers", [0, 1, 3])
def test_gnn_equals_a_dense_transcription_of_the_equations(build, layers):
    model, batches = build(n_layers=layers, epsilon=0.3, content_scale=2**-0.5)
    model.fusion_logits.data = torch.tensor([0.7, 0.0])
    pairs, graph = dense_graph(batches)
    h = model.eval().content()
    a = torch.sigmoid(torch.tensor(0.7))
    items = torch.cat([a * h[:, 0], (1 - a) * h[:, 1]], dim=1)
    x, c = model.ids, torch.cat([pairs @ items / pairs.sum(1, keepdim=True).clamp(min=1), items])
    z = [x + c]
    for _ in range(layers):
        z.append(1.3 * c + graph @ c + graph @ x)
        x, c = graph @ x, graph @ c
    assert_close(torch.cat(model.vectors()), torch.stack(z).mean(0))


def test_without_the_unified_gnn_each_modality_has_its_own_lightgcn(build):
    model, batches = build(unified_gnn=False, n_layers=2)
    pairs, graph = dense_graph(batches)
    image, text = model.fuse(model.eval().content()).chunk(2, dim=1)
    mean = pairs / pairs.sum(1, keepdim=True).clamp(min=1)
    tables = [model.ids, *(torch.cat([mean @ items, items]) for items in (image, text))]
    expected = torch.cat([(x + graph @ x + graph @ graph @ x) / 3 for x in tables], dim=1)
    assert_close(torch.cat(model.vectors()), expected)


@pytest.mark.parametrize("start", ["scratch", "towers", "unfrozen"])
@pytest.mark.parametrize("mode", ["sliced", "exact"])
def test_bpr_alone_moves_every_weight_of_the_transformer(build, towers, start, mode):
    model, batches = build(lambda_c=0, reg_weight=0, encoder_mode=mode, **starts(towers)[start])
    before = {name: weight.clone() for name, weight in model.content.named_parameters()}
    optimizer = torch.optim.Adam(model.parameter_groups())
    model.calculate_loss(next(iter(batches))).backward()
    optimizer.step()
    moved = {name for name, weight in model.content.named_parameters() if not torch.equal(weight, before[name])}
    # A key's bias shifts all of a query's logits alike, so it has no gradient.
    assert moved >= {name for name in before if ".tower." not in name and not name.endswith("key.bias")}
    in_towers = {name for name in moved if ".tower." in name}
    assert {name.split(".")[2] for name in in_towers} == ({"0", "1"} if start == "unfrozen" else set())
    assert all(".1." in name.partition(".tower.")[2] for name in in_towers)


@pytest.mark.parametrize("start", ["scratch", "towers", "unfrozen"])
def test_the_exact_mode_has_the_gradient_of_plain_autograd(build, towers, monkeypatch, start):
    model, batches = build(encoder_mode="exact", encoder_batch_size=17, lambda_c=0.5, **starts(towers)[start])
    batch = next(iter(batches))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    chunked = torch.autograd.grad(model.calculate_loss(batch), weights)
    monkeypatch.setattr(model.content, "forward", lambda: model.content.encoder(torch.arange(model.n_items)))
    assert_close(chunked, torch.autograd.grad(model.calculate_loss(batch), weights), rtol=1e-3, atol=1e-5)


def test_step_zero_keeps_the_similarities_of_the_towers(build, towers):
    model, batches = build(embedding_size=32, **starts(towers)["towers"])
    encoded = model.eval().content()[1:]
    for number, (name, content) in enumerate(batches.dataset.content.items()):
        summaries = frozen.token_states(name, content, batches.config).values[1:, 0].float()
        wanted = functional.normalize(summaries - summaries.mean(0))
        assert (encoded[:, number] @ encoded[:, number].T - wanted @ wanted.T).abs().mean() < 0.03


def test_a_missing_modality_takes_the_mean_of_the_others(build):
    model, _ = build()
    model.present[4, 1], model.has_gaps = False, True
    text = model.fuse(model.eval().content())[:, 32:]
    assert_close(text[4], text[model.present[:, 1]].mean(0))


def test_contrast_skips_items_without_both_modalities(build):
    model, _ = build()
    table = model.eval().content()
    model.present[4, 1], model.has_gaps = False, True
    assert_close(model.contrast(table, torch.tensor([1, 2, 3, 4])), model.contrast(table, torch.tensor([1, 2, 3, 3])))
    assert model.contrast(table, torch.tensor([1, 2, 3, 5])) != model.contrast(table, torch.tensor([1, 2, 3]))
    assert model.contrast(table, torch.tensor([1, 4])) == 0


@pytest.mark.parametrize("attentive", [True, False])
def test_fusion_weights_are_learned_unless_ablated(train, attentive):
    weights = checkpoint.load(train(attentive_fusion=attentive).folder / "best.pt")["state_dict"]
    assert weights["fusion_logits"].any() == attentive


def test_without_the_transformer_frozen_features_are_projected(build, towers):
    model, _ = build(use_transformer=False, image_encoder=towers["resnet"], text_encoder=towers["bert"])
    assert not model.content.encoder.transformer.blocks
    assert [tuple(embedder.states.table.shape) for embedder in model.content.encoder.embedders] == [(91, 1, 16)] * 2


@pytest.mark.parametrize(
    "option",
    [
        {"lambda_c": 0},
        {"itc_with_positive": False},
        {"unified_gnn": False},
        {"modalities": ["text"]},
        {"enable_amp": True},
    ],
)
def test_each_setting_changes_the_training(train, option):
    assert train(**option).history != train().history


def test_shuffling_the_images_or_the_text_loses_the_taste_planted_there(train, tmp_path):
    def recall(shuffled=None):
        folder = tmp_path / str(shuffled) / "demo"
        shutil.copytree(original, folder)
        records = [json.loads(line) for line in (folder / "items.jsonl").read_text().splitlines()]
        if shuffled:
            rotated = [record[shuffled] for record in records[1:] + records[:1]]
            records = [record | {shuffled: value} for record, value in zip(records, rotated, strict=True)]
        (folder / "items.jsonl").write_text("\n".join(map(json.dumps, records)))
        return train(dataset=folder, epochs=15).test["recall@20"]

    original = Settings()["data_path"]
    whole = recall()
    assert whole > 1.2 * recall("image")
    assert whole > 1.2 * recall("text")


def test_weights_are_refused_when_the_vocabulary_has_changed(build, small_shop, tmp_path):
    shutil.copytree(small_shop, tmp_path / "demo")
    content = tmp_path / "demo" / "items.jsonl"
    content.write_text(content.read_text().replace("wool", "tool"))
    with pytest.raises(InputError, match="vocabulary"):
        build(dataset=tmp_path / "demo")[0].load_state_dict(build()[0].state_dict())
