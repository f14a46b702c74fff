"""The three starts of the multi-way transformer, and the frozen features that replace it in the ablation."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import torch

from recbole_mm.data.content import Content, Images, Texts, Videos
from recbole_mm.features import frozen, usage
from recbole_mm.models.ugt.content_encoder import ContentEncoder
from recbole_mm.models.ugt.embedders import Embedder, PatchEmbedder, StateEmbedder, TowerEmbedder, WordEmbedder
from recbole_mm.models.ugt.multiway import Architecture
from recbole_mm.models.ugt.pretrained import load_pretrained
from recbole_mm.models.ugt.word_pieces import own_pieces, own_vocabulary
from recbole_mm.options import Options

_NEAR_IDENTITY = 0.1
_ALIGNED_ITEMS = 4096


def build_encoder(
    content: dict[str, Content], config: Options, size: int, vocabulary: Sequence[str] = ()
) -> ContentEncoder:
    """`vocabulary` is that of a trained encoder which this one is to become."""
    start = config["start"]
    if not config["use_transformer"]:
        return _from_features(content, config, size)
    if start == "checkpoint":
        usage.note("pretrained_file")
        return load_pretrained(Path(config["pretrained_file"]), content, config, size)
    return (
        _from_towers(content, config, size)
        if start == "towers"
        else _from_scratch(content, config, size, list(vocabulary))
    )


def _from_features(content: dict[str, Content], config: Options, size: int) -> ContentEncoder:
    embedders: dict[str, Embedder] = {}
    for name, modality in content.items():
        features = frozen.features(name, modality, config)
        embedders[name] = StateEmbedder(frozen.Encoded(features.values[:, None], features.present), size)
    return _aligned(ContentEncoder(embedders, Architecture(size, layers=0, heads=1, final_norm=False), size))


def _from_towers(content: dict[str, Content], config: Options, size: int) -> ContentEncoder:
    width = config["transformer_size"]
    embedders: dict[str, Embedder] = {}
    for name, modality in content.items():
        states = frozen.token_states(name, modality, config)
        if (
            config["trainable_tower_layers"]
            and isinstance(modality, Images | Texts)
            and frozen.has_tower(name, modality, config)
        ):
            tower = frozen.load_tower(name, config)
            tower.unfreeze(config["trainable_tower_layers"])
            embedders[name] = TowerEmbedder(states, width, tower, modality)
        else:
            embedders[name] = StateEmbedder(states, width)
    shape = Architecture(width, config["transformer_layers"], config["n_heads"], _NEAR_IDENTITY, final_norm=False)
    return _aligned(ContentEncoder(embedders, shape, size))


@torch.no_grad()
def _aligned(encoder: ContentEncoder) -> ContentEncoder:
    """Start each head as the leading components, turned to agree best with the first modality's.

    A rotation keeps the similarities within a modality, so step 0 is as good as the frozen features.
    """
    heads = [torch.nn.init.eye_(weight) for weight in encoder.heads.parameters()]
    complete = encoder.present.all(1).nonzero().squeeze(1)[:_ALIGNED_ITEMS]
    if len(complete) and len(heads) > 1:
        embedders = cast(Iterable[StateEmbedder], encoder.embedders)
        cached = [embedder.embed(embedder.states(complete).float())[:, 0] for embedder in embedders]
        first, *others = (states @ head.T for head, states in zip(heads, cached, strict=True))
        for head, vectors in zip(heads[1:], others, strict=True):
            left, _, right = torch.linalg.svd(first.T @ vectors)
            head.copy_(left @ right @ head)
    return encoder


def _from_scratch(content: dict[str, Content], config: Options, size: int, vocabulary: list[str]) -> ContentEncoder:
    width, side, patch = config["transformer_size"], config["image_size"], config["patch_size"]
    embedders: dict[str, Embedder] = {}
    for name, modality in content.items():
        if isinstance(modality, Images | Videos):
            embedders[name] = PatchEmbedder(frozen.pixels(modality, side, config), patch, width)
        elif isinstance(modality, Texts):
            texts, limit = modality.entries, config["max_text_tokens"]
            vocabulary = vocabulary or own_vocabulary(texts, config["vocabulary_size"], limit)
            pieces = own_pieces(texts, vocabulary, limit)
            embedders[name] = WordEmbedder(pieces, frozen.texts_present(modality), len(vocabulary), width)
        else:
            embedders[name] = StateEmbedder(frozen.token_states(name, modality, config), width)
    encoder = ContentEncoder(embedders, Architecture(width, config["transformer_layers"], config["n_heads"]), size)
    encoder.vocabulary = vocabulary
    return encoder
