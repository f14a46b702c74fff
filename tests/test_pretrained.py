"""Synthetic checkpoints in the published key layouts, against plain transcriptions of the two architectures."""

import itertools
import sys

import pytest
import sentencepiece
import torch
from torch.nn import functional
from torch.testing import assert_close

from recbole_mm import InputError
from recbole_mm.models.ugt.embedders import PatchEmbedder

WIDTH, HEADS, LAYERS, SIDE, PATCH = 16, 2, 2, 3, 8


class Weights(dict):
    """Makes up each weight when the transcription first asks for it."""

    def take(self, name, *shape):
        return self.setdefault(name, torch.randn(*shape) * 0.3)

    def linear(self, name, x, width=None):
        width = width or WIDTH
        return functional.linear(x, self.take(f"{name}.weight", width, x.shape[-1]), self.take(f"{name}.bias", width))

    def norm(self, name, x, epsilon):
        size = x.shape[-1]
        return functional.layer_norm(
            x, [size], self.take(f"{name}.weight", size), self.take(f"{name}.bias", size), epsilon
        )

    def patches(self, name, pixels):
        kernel = self.take(f"{name}.weight", WIDTH, 3, PATCH, PATCH)
        return (
            functional.conv2d((pixels / 255 - 0.5) / 0.5, kernel, self.take(f"{name}.bias", WIDTH), PATCH).flatten(1).T
        )


def attend(query, key, value, bias=None):
    heads = []
    for head, (q, k, v) in enumerate(zip(*(part.chunk(HEADS, dim=1) for part in (query, key, value)), strict=True)):
        heads.append((q @ k.T / q.shape[1] ** 0.5 + (0 if bias is None else bias[..., head])).softmax(1) @ v)
    return torch.cat(heads, dim=1)


def beit3(w, pixels=None, pieces=None):
    if pieces is None:
        x = torch.cat(
            [w.take("beit3.vision_embed.cls_token", 1, 1, WIDTH)[0], w.patches("beit3.vision_embed.proj", pixels)]
        )
    else:
        x = w.take("beit3.text_embed.weight", 80, WIDTH)[pieces]
    side, head, rows = ("A", "vision", SIDE**2 + 3) if pieces is None else ("B", "language", 64)
    x = x + w.take(f"beit3.encoder.embed_positions.{side}.weight", rows, WIDTH)[2 : 2 + len(x)]
    for layer in range(LAYERS):
        at = f"beit3.encoder.layers.{layer}"
        y = w.norm(f"{at}.self_attn_layer_norm.{side}", x, 1e-5)
        y = attend(*(w.linear(f"{at}.self_attn.{role}_proj.{side}", y) for role in "qkv"))
        x = x + w.linear(f"{at}.self_attn.out_proj.{side}", w.norm(f"{at}.self_attn.inner_attn_ln.{side}", y, 1e-5))
        y = functional.gelu(
            w.linear(f"{at}.ffn.{side}.fc1", w.norm(f"{at}.final_layer_norm.{side}", x, 1e-5), 4 * WIDTH)
        )
        x = x + w.linear(f"{at}.ffn.{side}.fc2", w.norm(f"{at}.ffn.{side}.ffn_layernorm", y, 1e-5))
    return w.take(f"{head}_head.weight", WIDTH, WIDTH) @ w.norm(f"beit3.encoder.layer_norm.{side}", x, 1e-5)[0]


def relative_row(a, b, image):
    n_image = (2 * SIDE - 1) ** 2 + 3
    if not a or not b:
        return (n_image if image else n_image + 394) - (3 if b else 2 if a else 1)
    if image:
        (ay, ax), (by, bx) = divmod(a - 1, SIDE), divmod(b - 1, SIDE)
        return (ay - by + SIDE - 1) * (2 * SIDE - 1) + ax - bx + SIDE - 1
    return n_image + 2 + b - a + 194


def vlmo(w, pixels=None, pieces=None, relative=True):
    image = pieces is None
    if image:
        x = torch.cat(
            [w.take("transformer.cls_token", 1, 1, WIDTH)[0], w.patches("transformer.patch_embed.proj", pixels)]
        )
        x = x if relative else x + w.take("transformer.pos_embed", 1, len(x), WIDTH)[0]
    else:
        x = w.take("text_embeddings.word_embeddings.weight", 80, WIDTH)[pieces]
        x = x if relative else x + w.take("text_embeddings.position_embeddings.weight", 40, WIDTH)[: len(x)]
        x = w.norm(
            "text_embeddings.LayerNorm", x + w.take("text_embeddings.token_type_embeddings.weight", 2, WIDTH)[0], 1e-12
        )
    x = x + w.take("token_type_embeddings.weight", 2, WIDTH)[int(image)]
    expert = "imag" if image else "text"
    for layer in range(LAYERS):
        at, bias, scales = f"transformer.blocks.{layer}", None, (1, 1)
        if relative:
            table = w.take("relative_position_bias_table", (2 * SIDE - 1) ** 2 + 3 + 394, HEADS * LAYERS)
            rows = [relative_row(a, b, image) for a, b in itertools.product(range(len(x)), repeat=2)]
            bias = table[rows, layer * HEADS : (layer + 1) * HEADS].view(len(x), len(x), HEADS)
            scales = [w.take(f"{at}.gamma_{number}", WIDTH) for number in (1, 2)]
        q, k, v = (w.norm(f"{at}.norm1", x, 1e-6) @ w.take(f"{at}.attn.qkv.weight", 3 * WIDTH, WIDTH).T).chunk(3, dim=1)
        y = attend(q + w.take(f"{at}.attn.q_bias", WIDTH), k, v + w.take(f"{at}.attn.v_bias", WIDTH), bias)
        x = x + scales[0] * w.linear(f"{at}.attn.proj", y)
        y = functional.gelu(w.linear(f"{at}.mlp_{expert}.fc1", w.norm(f"{at}.norm2_{expert}", x, 1e-6), 4 * WIDTH))
        x = x + scales[1] * w.linear(f"{at}.mlp_{expert}.fc2", y)
    return (
        w.take(f"itc_{'image' if image else 'text'}_proj.fc.weight", WIDTH, WIDTH)
        @ w.norm("transformer.norm", x, 1e-6)[0]
    )


def vlmo_plus(w, **content):
    return vlmo(w, **content, relative=False)


@pytest.mark.parametrize("family", [beit3, vlmo, vlmo_plus])
def test_a_checkpoint_gives_the_vectors_of_its_architecture_and_trains(build, towers, family):
    torch.manual_seed(0)
    weights = Weights()
    family(weights, pixels=torch.zeros(3, SIDE * PATCH, SIDE * PATCH))
    family(weights, pieces=[0, 1])
    torch.save({"model": dict(weights)}, "weights.pt")
    sentences = iter(["Classic shirt in wool. Easy to care for.", "Soft boot in leather. Made to last."] * 5)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_prefix="beit3", vocab_size=28, minloglevel=2
    )
    tokenizer = "beit3.model" if family is beit3 else towers["bert"]
    model, batches = build(
        start="checkpoint", pretrained_file="weights.pt", pretrained_tokenizer=tokenizer, embedding_size=2 * WIDTH
    )
    images, words = model.content.encoder.embedders
    assert isinstance(images, PatchEmbedder)
    assert words.pieces[1, 0] == (0 if family is beit3 else 2)
    expected = []
    for item in range(1, 6):
        pieces = words.pieces[item][words.pieces[item] >= 0].long()
        expected += [family(weights, pixels=images.pixels.table[item]), family(weights, pieces=pieces)]
    expected, found = functional.normalize(torch.stack(expected)), model.content.refresh()[1:6].flatten(0, 1)
    # The two differ by one rotation, which keeps every cosine.
    assert_close(found @ found.T, expected @ expected.T, atol=1e-4, rtol=0)
    model.calculate_loss(next(iter(batches))).backward()
    assert all(weight.grad is not None for weight in model.content.parameters())


def test_vlmo_base_plus_is_known_by_its_width(build, towers, monkeypatch):
    for name, value in {"WIDTH": 544, "HEADS": 16, "LAYERS": 1}.items():
        monkeypatch.setattr(sys.modules[__name__], name, value)
    weights = Weights()
    vlmo_plus(weights, pixels=torch.zeros(3, SIDE * PATCH, SIDE * PATCH))
    vlmo_plus(weights, pieces=[0, 1])
    torch.save({"model": dict(weights)}, "weights.pt")
    model, _ = build(start="checkpoint", pretrained_file="weights.pt", pretrained_tokenizer=towers["bert"])
    assert model.content.encoder.transformer.blocks[0].attentions[0].heads == 16


def test_another_kind_of_file_is_refused_by_name(build):
    torch.save({"weight": torch.zeros(2)}, "other.pt")
    with pytest.raises(InputError, match=r"other\.pt is not a VLMo or BEiT-3 checkpoint"):
        build(start="checkpoint", pretrained_file="other.pt")
