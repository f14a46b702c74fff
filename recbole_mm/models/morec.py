"""MoRec: "Where to Go Next for Recommender Systems? ID- vs. Modality-based Recommender Models Revisited".

Yuan et al., SIGIR 2023. Enc is trained with the rest, and an item has no parameter of its own.

e_i     = the mean over the modalities m of gelu(Aff_m(Enc(raw content of i in m)))
s(k, i) = <h_k, e_i>, with h_k = SASRec's state after the e of the events up to k
loss    = cross-entropy of s(k, i) - log(popularity of i), against the batch's items that the user lacks     (in_batch)
        | -log sig(s(k, next)) - log sig(-s(k, a uniform negative))                                          (binary)
"""

import math
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import layers, losses, sequences
from recbole_mm.blocks.item_table import ItemTable, chunk_size
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.model_options import Dropout, Size, require_multiple
from recbole_mm.models.base import Batch
from recbole_mm.models.history import HistoryOptions
from recbole_mm.models.sequence import SequenceRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.models.ugt.raw_content import EncoderOptions, encode_new_items, encoder_groups, word_rows
from recbole_mm.models.ugt.rescaling import Rescaling
from recbole_mm.models.ugt.starts import build_encoder
from recbole_mm.models.warm_start import Earlier, IdTables
from recbole_mm.options import Options


class MoRecOptions(HistoryOptions, EncoderOptions):
    embedding_size: Size
    loss_type: Literal["in_batch", "binary"]  # the authors' later loss, or the paper's
    n_layers: Size
    n_heads: Size  # of the sequence network, and of the encoder's own layers if it has any
    dropout: Dropout

    def check(self) -> None:
        super().check()
        require_multiple(self, "embedding_size", "n_heads")


class Heads(nn.ModuleList):
    """From the encoder's output to e. A modality that an item lacks counts as zeros."""

    def __init__(self, n_modalities: int, options: MoRecOptions) -> None:
        super().__init__(layers.affine(options.transformer_size, options.embedding_size) for _ in range(n_modalities))

    def forward(self, encoded: Tensor, present: Tensor) -> Tensor:
        # The encoder gives unit length, and the paper's give entries of about unit size.
        modalities = (encoded * present[:, :, None] * encoded.shape[2] ** 0.5).unbind(1)
        return torch.stack([functional.gelu(head(rows)) for head, rows in zip(self, modalities, strict=True)]).mean(0)


class MoRec(SequenceRecommender):
    """SASRec over an encoder of raw content, trained end to end."""

    options: MoRecOptions
    id_tables = IdTables()
    present: Tensor
    popularity: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options, n_modalities = self.options, len(dataset.required_content())
        self.rescaling, self.heads = Rescaling(), Heads(n_modalities, options)
        encoder = build_encoder(self.rescaling.fit(dataset.content), config, options.transformer_size)
        self.register_buffer("present", encoder.present, persistent=False)
        self.register_buffer("popularity", dataset.events.items.bincount(minlength=self.n_items), persistent=False)
        steps = math.ceil((dataset.events.lengths - 1).clamp(min=0).sum() / config["train_batch_size"])
        self.content = ItemTable(
            encoder,
            (self.n_items, n_modalities, options.transformer_size),
            slices=steps if options.encoder_mode == "sliced" else 1,
            chunk_size=options.encoder_batch_size or chunk_size(encoder.activations, config["device"]),
        )

    @staticmethod
    def build_network(options: MoRecOptions) -> nn.Module:
        shape = options.embedding_size, options.n_heads, 4 * options.embedding_size, options.dropout
        block = partial(sequences.CausalBlock, *shape, attention_bias=False, activation=functional.relu, epsilon=1e-6)
        blocks = [block(attention_dropout=options.dropout) for _ in range(options.n_layers)]
        return sequences.PositionalEncoder(blocks, options.history_length, nn.init.xavier_normal_, newest_last=True)

    def item_vectors(self) -> Tensor:
        return self.heads(self.content(), self.present)

    def embed(self, items: Tensor) -> Tensor:
        encoded = self.content().index_select(0, items) if self.content.slices > 1 else self.content.encode(items)
        return self.heads(encoded, self.present[items]).float()

    def loss(self, batch: Batch) -> Tensor:
        assert batch.query
        slots = torch.cat([batch.query.items, batch.positives[:, None]], dim=1)
        is_binary = self.options.loss_type == "binary"
        negatives = self.negatives(slots) if is_binary else slots[:, :0]
        found = distinct(torch.cat([slots, negatives], dim=1).flatten())  # each is encoded once
        vectors = self.embed(found.ids)

        def look_up(items: Tensor) -> Tensor:
            return vectors.index_select(0, torch.searchsorted(found.ids, items))

        states, targets, rows = self.next_items(batch, look_up)
        positive = losses.dot(states, look_up(targets))
        if is_binary:
            # The states come in groups of like length. Sorted by row, they are in the order of the events.
            negative = losses.dot(states.index_select(0, rows.argsort(stable=True)), look_up(negatives[negatives > 0]))
            return functional.softplus(-positive).mean() + functional.softplus(negative).mean()
        # An item is a negative once for each slot that it fills, and never for a user who has it.
        weights = (found.counts * (found.ids > 0) / self.popularity[found.ids].clamp(min=1)).log()
        bias = weights.expand(len(slots), -1).scatter(1, found.position.view_as(slots), -torch.inf)
        positive = positive - self.popularity[targets].log()
        logits = torch.cat([positive[:, None], states @ vectors.T + bias[rows]], dim=1)
        return (logits.logsumexp(1) - positive).mean()

    def negatives(self, slots: Tensor) -> Tensor:
        """One for each event of a history, from the training items outside its row, unless the row has them all."""
        odds = (self.popularity > 0).float().expand(len(slots), -1)
        odds = odds * torch.ones_like(odds).scatter_(1, slots, 1e-12)
        return odds.multinomial(slots.shape[1] - 1, replacement=True) * (slots[:, :-1] > 0)

    def earlier_rows(self, earlier: Earlier) -> dict[str, Tensor]:
        return super().earlier_rows(earlier) | word_rows(self.content, earlier)

    def parameter_groups(self) -> list[dict[str, Any]]:
        rest = self.parameters_except(self.content.parameters())
        return [{"params": rest}, *encoder_groups(self.content, self.options)]

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        heads = trained.load(Heads(len(new.content), MoRecOptions.read(trained.config)), "heads.")
        return trained.scorer.with_items(heads(*encode_new_items(trained, new)))
