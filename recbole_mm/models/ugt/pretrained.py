"""Loads a VLMo or BEiT-3 checkpoint into the multi-way transformer. Every size is read from the file."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor, nn

from dataset_converters.errors import InputError, first_line
from recbole_mm.data.content import Content, Images, ReadyVectors, Sounds, Texts, Videos
from recbole_mm.features import frozen
from recbole_mm.models.ugt.content_encoder import ContentEncoder
from recbole_mm.models.ugt.embedders import Embedder, PatchEmbedder, WordEmbedder
from recbole_mm.models.ugt.multiway import Architecture
from recbole_mm.models.ugt.word_pieces import beit3_pieces, pretrained_pieces
from recbole_mm.options import Options

Weights = dict[str, Tensor]
_HEAD_WIDTH = 64
_HEADS_BY_WIDTH = {544: 16}  # VLMo base-plus, the one published size with narrower heads
_VLMO_TEXT_REACH = 196  # the text length for which VLMo's table of relative positions has room


def load_pretrained(path: Path, content: dict[str, Content], config: Options, size: int) -> ContentEncoder:
    weights = _read(path)
    try:
        family = _Beit3(weights, config) if "beit3.text_embed.weight" in weights else _Vlmo(weights, config)
        embedders: dict[str, Embedder] = {}
        for name, modality in content.items():
            if isinstance(modality, ReadyVectors | Sounds):
                kind = name if isinstance(modality, Sounds) else f"{name} vectors"
                raise InputError(f"The checkpoint reads raw images and text, not {kind}. Set --modalities.")
            embedders[name] = family.words(modality) if isinstance(modality, Texts) else family.patches(modality)
        encoder = ContentEncoder(embedders, family.shape, size)
        # One map down to `size` for all modalities keeps them aligned.
        narrowing = nn.init.orthogonal_(torch.empty(size, family.shape.width))
        for number, name in enumerate("text" if name == "text" else "image" for name in embedders):
            for layer, block in enumerate(encoder.transformer.blocks):
                family.load_block(block, number, name, layer)
            family.load(encoder.transformer.norms[number % len(encoder.transformer.norms)], family.final_norm(name))
            head = weights.get(family.heads[name], torch.eye(family.shape.width))
            _set(encoder.get_parameter(f"heads.{number}.weight"), narrowing @ head)
    except (KeyError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{path} is not a VLMo or BEiT-3 checkpoint: {cause}. Check pretrained_file.") from None
    return encoder


def _read(path: Path) -> Weights:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        stored = next((stored[key] for key in ("model", "state_dict", "module") if key in stored), stored)
        return {name.removeprefix("module."): value.float() for name, value in stored.items() if torch.is_tensor(value)}
    except OSError:
        raise
    except Exception as error:  # a file of another kind fails anywhere in the unpickler
        raise InputError(
            f"{path} is not a file of plain tensors. Save its state_dict alone with torch.save."
        ) from error


@torch.no_grad()
def _set(parameter: Tensor, value: Tensor) -> None:
    parameter.copy_(value.reshape(parameter.shape))


class _Family:
    shape: Architecture
    heads: dict[str, str]

    def __init__(self, weights: Weights, config: Options) -> None:
        self.weights, self.config = weights, config

    def count_layers(self, pattern: str) -> int:
        return len({match[1] for name in self.weights if (match := re.match(pattern, name))})

    def count_heads(self, width: int) -> int:
        return _HEADS_BY_WIDTH.get(width, self.config["n_heads"]) if width % _HEAD_WIDTH else width // _HEAD_WIDTH

    def load(self, module: nn.Module, prefix: str) -> None:
        module.load_state_dict({name: self.weights[f"{prefix}.{name}"] for name in ("weight", "bias")})

    def patch_embedder(
        self, content: Images | Videos, prefix: str, summary: Tensor, positions: Tensor
    ) -> PatchEmbedder:
        patch = self.weights[f"{prefix}.weight"].shape[-1]
        side = patch * math.isqrt(len(positions) - 1)
        embedder = PatchEmbedder(frozen.pixels(content, side, self.config), patch, self.shape.width)
        self.load(embedder.project, prefix)
        _set(embedder.summary, summary)
        _set(embedder.positions, positions)
        return embedder

    def word_embedder(self, content: Texts, pieces: list[list[int]], words: Tensor, positions: Tensor) -> WordEmbedder:
        if max(map(max, pieces)) >= len(words):
            raise InputError(
                "pretrained_tokenizer has more pieces than the checkpoint. Name the one it was trained with."
            )
        embedder = WordEmbedder(pieces, frozen.texts_present(content), len(words), self.shape.width)
        _set(embedder.words, words)
        _set(embedder.positions, positions[: len(embedder.positions)])
        return embedder


class _Beit3(_Family):
    """Every map and norm exists twice: A for images and B for text."""

    def __init__(self, weights: Weights, config: Options) -> None:
        super().__init__(weights, config)
        width = weights["beit3.text_embed.weight"].shape[1]
        layers = self.count_layers(r"beit3\.encoder\.layers\.(\d+)")
        self.shape = Architecture(
            width, layers, self.count_heads(width), norm_epsilon=1e-5, shared_attention=False, sub_norm=True
        )
        self.heads = {"image": "vision_head.weight", "text": "language_head.weight"}
        self.branches = {"image": "A", "text": "B"}

    def positions(self, name: str) -> Tensor:
        return self.weights[f"beit3.encoder.embed_positions.{self.branches[name]}.weight"][2:]

    def patches(self, content: Images | Videos) -> Embedder:
        summary = self.weights["beit3.vision_embed.cls_token"]
        return self.patch_embedder(content, "beit3.vision_embed.proj", summary, self.positions("image"))

    def words(self, content: Texts) -> Embedder:
        positions = self.positions("text")
        limit = min(self.config["max_text_tokens"], len(positions))
        pieces = beit3_pieces(content.entries, Path(self.config["pretrained_tokenizer"]), limit)
        return self.word_embedder(content, pieces, self.weights["beit3.text_embed.weight"], positions)

    def load_block(self, block: nn.Module, number: int, name: str, layer: int) -> None:
        sources = {
            f"attentions.{number}.norm": "self_attn_layer_norm.{}",
            f"attentions.{number}.query": "self_attn.q_proj.{}",
            f"attentions.{number}.key": "self_attn.k_proj.{}",
            f"attentions.{number}.value": "self_attn.v_proj.{}",
            f"attentions.{number}.sub_norm": "self_attn.inner_attn_ln.{}",
            f"attentions.{number}.out": "self_attn.out_proj.{}",
            f"experts.{number}.norm": "final_layer_norm.{}",
            f"experts.{number}.up": "ffn.{}.fc1",
            f"experts.{number}.sub_norm": "ffn.{}.ffn_layernorm",
            f"experts.{number}.down": "ffn.{}.fc2",
        }
        for ours, theirs in sources.items():
            self.load(
                block.get_submodule(ours),
                f"beit3.encoder.layers.{layer}.{theirs.format(self.branches[name])}",
            )

    def final_norm(self, name: str) -> str:
        return f"beit3.encoder.layer_norm.{self.branches[name]}"


class _Vlmo(_Family):
    """Attention is shared. Positions are absolute, or a relative bias on the attention logits."""

    def __init__(self, weights: Weights, config: Options) -> None:
        super().__init__(weights, config)
        width = weights["transformer.cls_token"].shape[-1]
        layers = self.count_layers(r"transformer\.blocks\.(\d+)")
        self.relative = weights.get("relative_position_bias_table")
        heads = self.count_heads(width) if self.relative is None else self.relative.shape[1] // layers
        self.shape = Architecture(width, layers, heads)
        self.heads = {"image": "itc_image_proj.fc.weight", "text": "itc_text_proj.fc.weight"}
        self.text_type, self.image_type = weights["token_type_embeddings.weight"][:2]

    def patches(self, content: Images | Videos) -> Embedder:
        if self.relative is None:
            positions = self.weights["transformer.pos_embed"][0]
        else:
            side = (math.isqrt(len(self.relative) - 2 * _VLMO_TEXT_REACH - 5) + 1) // 2
            positions = torch.zeros(1 + side**2, self.shape.width)
        summary = self.weights["transformer.cls_token"]
        embedder = self.patch_embedder(content, "transformer.patch_embed.proj", summary, positions + self.image_type)
        if self.relative is not None:
            cells = torch.cartesian_prod(torch.arange(side), torch.arange(side))
            rows, columns = (cells[:, None] - cells[None] + side - 1).unbind(-1)
            offsets = rows * (2 * side - 1) + columns
            embedder.position_bias = _RelativeBias(self.relative[: (2 * side - 1) ** 2 + 3], offsets, self.shape)
        return embedder

    def words(self, content: Texts) -> Embedder:
        if self.relative is None:
            positions = self.weights["text_embeddings.position_embeddings.weight"]
        else:
            positions = torch.zeros(_VLMO_TEXT_REACH, self.shape.width)
        limit = min(self.config["max_text_tokens"], len(positions))
        pieces = pretrained_pieces(content.entries, str(self.config["pretrained_tokenizer"]), limit)
        positions = positions + self.weights["text_embeddings.token_type_embeddings.weight"][0]
        embedder = self.word_embedder(
            content, pieces, self.weights["text_embeddings.word_embeddings.weight"], positions
        )
        norm = embedder.norm = nn.LayerNorm(self.shape.width, 1e-12)
        self.load(norm, "text_embeddings.LayerNorm")
        _set(norm.bias, norm.bias + self.text_type)
        if self.relative is not None:
            places = torch.arange(limit - 1)
            offsets = places[None] - places[:, None] + _VLMO_TEXT_REACH - 2
            embedder.position_bias = _RelativeBias(self.relative[-2 * _VLMO_TEXT_REACH :], offsets, self.shape)
        return embedder

    def load_block(self, block: nn.Module, number: int, name: str, layer: int) -> None:
        prefix, expert = f"transformer.blocks.{layer}", {"image": "imag", "text": "text"}[name]
        sources = {
            "attentions.0.norm": "norm1",
            "attentions.0.out": "attn.proj",
            f"experts.{number}.norm": f"norm2_{expert}",
            f"experts.{number}.up": f"mlp_{expert}.fc1",
            f"experts.{number}.down": f"mlp_{expert}.fc2",
        }
        for ours, theirs in sources.items():
            self.load(block.get_submodule(ours), f"{prefix}.{theirs}")
        zeros, ones = torch.zeros(self.shape.width), torch.ones(self.shape.width)
        for role, weight in zip(
            ("query", "key", "value"), self.weights[f"{prefix}.attn.qkv.weight"].chunk(3), strict=True
        ):
            bias = self.weights.get(f"{prefix}.attn.{role[0]}_bias", zeros)
            block.get_submodule(f"attentions.0.{role}").load_state_dict({"weight": weight, "bias": bias})
        _set(block.get_parameter("attention_scale"), self.weights.get(f"{prefix}.gamma_1", ones))
        _set(block.get_parameter("expert_scale"), self.weights.get(f"{prefix}.gamma_2", ones))

    def final_norm(self, name: str) -> str:
        return "transformer.norm"


class _RelativeBias(nn.Module):
    """A bias for each offset between two tokens. The last three rows are from, to and within the summary token."""

    rows: Tensor

    def __init__(self, table: Tensor, offsets: Tensor, shape: Architecture) -> None:
        super().__init__()
        rows = nn.functional.pad(offsets, (1, 0, 1, 0))
        rows[0, :], rows[:, 0], rows[0, 0] = len(table) - 3, len(table) - 2, len(table) - 1
        self.register_buffer("rows", rows, persistent=False)
        self.table, self.layers = nn.Parameter(table.clone()), shape.layers

    def forward(self, n_tokens: int) -> Tensor:
        bias = nn.functional.embedding(self.rows[:n_tokens, :n_tokens], self.table)
        return bias.permute(2, 0, 1).unflatten(0, (self.layers, -1))
