"""The options, learning rates and new items of a trainable content encoder. UGT and MoRec share them."""

from typing import Any, Literal, cast

import torch
from torch import Tensor

from recbole_mm.blocks.item_table import ItemTable, chunk_size
from recbole_mm.data.new_items import NewItems
from recbole_mm.model_options import Count, ModelOptions, Size, Weight, require, require_multiple
from recbole_mm.models.trained import Trained, encode
from recbole_mm.models.ugt.content_encoder import ContentEncoder
from recbole_mm.models.ugt.embedders import WordEmbedder
from recbole_mm.models.ugt.rescaling import rescaled
from recbole_mm.models.ugt.starts import build_encoder
from recbole_mm.models.warm_start import Earlier, matches


class EncoderOptions(ModelOptions):
    use_transformer: bool  # false maps frozen features instead

    # Multi-way transformer
    start: Literal["towers", "scratch", "checkpoint"]
    transformer_size: Size
    transformer_layers: Count
    n_heads: Size
    encoder_learning_rate: Weight
    encoder_pace: Weight  # the sliced mode lowers that rate to at most this over the number of slices
    encoder_mode: Literal["sliced", "exact"]  # exact encodes every item that a step reads
    encoder_batch_size: Size | None  # items whose activations are held at once; ~ to suit the encoder

    # start: towers
    trainable_tower_layers: Count  # top layers of each tower to train; more than it has trains all of it
    tower_learning_rate: Weight

    # start: scratch
    image_size: Size
    patch_size: Size
    vocabulary_size: Size

    # start: checkpoint
    pretrained_file: str  # a VLMo or BEiT-3 checkpoint
    pretrained_tokenizer: str  # for BEiT-3, the path of beit3.spm

    def check(self) -> None:
        if not self.use_transformer:
            return
        for name, start in ("pretrained_file", "checkpoint"), ("trainable_tower_layers", "towers"):
            value = getattr(self, name)
            require(self.start == start or not value, f"{name}={value} needs --start={start}, not {self.start}.")
        if self.start == "checkpoint":
            require(self.pretrained_file, "start=checkpoint needs --pretrained_file=PATH, a VLMo or BEiT-3 checkpoint.")
        else:
            require_multiple(self, "transformer_size", "n_heads")
        if self.start == "scratch":
            require_multiple(self, "image_size", "patch_size")
            require(self.transformer_layers, "start=scratch needs transformer_layers of at least 1, not 0.")


def encoder_groups(content: ItemTable, options: EncoderOptions) -> list[dict[str, Any]]:
    """The optimiser's groups for the encoder's own layers, and for its pre-trained towers."""
    encoder = {name: weight for name, weight in content.named_parameters() if weight.requires_grad}
    towers = [encoder.pop(name) for name in list(encoder) if ".tower." in name]
    rate = content.stable_rate(options.encoder_learning_rate, options.encoder_pace)
    return [
        {"params": list(encoder.values()), "lr": rate},
        {"params": towers, "lr": min(rate, options.tower_learning_rate)},
    ]


def encode_new_items(trained: Trained, new: NewItems) -> tuple[Tensor, Tensor]:
    """Their rows of a stored model's item table `content`, and which modalities each item has."""
    weights, table = trained.weights, trained.weights["content.table"]
    content, vocabulary = (
        rescaled(new.content, weights, "rescaling."),
        weights["content.encoder._extra_state"]["vocabulary"],
    )
    encoder = build_encoder(content, trained.config, table.shape[2], vocabulary)
    size = chunk_size(encoder.activations, table.device)
    return encode(trained.load(encoder, "content.encoder."), new, size), encoder.present[1:]


def word_rows(content: ItemTable, earlier: Earlier) -> dict[str, Tensor]:
    """A vocabulary that was made from the catalogue changes with it, and so does the length of the longest text."""
    rows, vocabulary = {}, cast(ContentEncoder, content.encoder).vocabulary
    for name, embedder in content.named_modules(prefix="content"):
        if isinstance(embedder, WordEmbedder):
            places = torch.arange(len(embedder.positions))
            rows[f"{name}.positions"] = places.where(places < len(earlier.weights[f"{name}.positions"]), -1)
            if vocabulary:
                rows[f"{name}.words"] = matches(
                    vocabulary, earlier.weights["content.encoder._extra_state"]["vocabulary"]
                )
    return rows
