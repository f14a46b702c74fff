"""UGT: "A Unified Graph Transformer for Overcoming Isolations in Multi-modal Recommendation", Yi and Ounis, 2024.

h_m = multi-way transformer of modality m                                  (1)
c   = [a h_v | (1 - a) h_t] for an item; the mean over its items for a user (4)
X_l = A X_(l-1),  C_l = A C_(l-1),  Z_l = (1 + eps) C_(l-1) + C_l + X_l    (2, 3)
s(u, i) = <Z_u, Z_i>, with Z the mean of Z_0 = X_0 + C_0, Z_1 ... Z_L
loss = BPR + lambda_c ITC + lambda |X_0|^2                                 (5, 6)
"""

import math
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dataset_converters.errors import InputError
from recbole_mm.blocks import graphs, losses
from recbole_mm.blocks.item_table import ItemTable, chunk_size
from recbole_mm.blocks.repeats import distinct
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.model_options import BoundedTemperature, Count, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.models.ugt.raw_content import EncoderOptions, encode_new_items, encoder_groups, word_rows
from recbole_mm.models.ugt.rescaling import Rescaling
from recbole_mm.models.ugt.starts import build_encoder
from recbole_mm.models.warm_start import Earlier, IdTables
from recbole_mm.options import Options


class UGTOptions(EncoderOptions):
    embedding_size: Size
    reg_weight: Weight  # lambda: squared norm of the batch's ID rows

    # Unified GNN
    n_layers: Count
    epsilon: Weight  # of a node's own content
    content_scale: Weight  # length of the fused content vector, against the ID rows

    # Image-text contrast
    lambda_c: Weight
    itc_temperature: BoundedTemperature  # its start; it is learned
    itc_with_positive: bool  # false leaves the positive out of the denominator, as the paper prints it

    # Ablations; the others are use_transformer: false and lambda_c: 0
    attentive_fusion: bool
    unified_gnn: bool


class UGT(MultiModalRecommender):
    """A multi-way transformer over raw images and text, trained end to end through a unified GNN."""

    options: UGTOptions
    id_tables = IdTables(nodes=["ids"])
    present: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options = self.options
        width, n_modalities = options.embedding_size, len(dataset.required_content())
        if width < n_modalities:
            raise InputError(f"embedding_size must be at least {n_modalities}, the number of modalities, not {width}.")
        sliced = options.encoder_mode == "sliced"
        pairs = dataset.pairs()
        self.graph = graphs.adjacency(pairs)
        self.history_mean = SparseMatrix(graphs.normalised(pairs, "row"))
        self.ids = self.node_table(width)
        self.fusion_logits = nn.Parameter(torch.zeros(n_modalities), requires_grad=options.attentive_fusion)
        self.log_temperature = nn.Parameter(torch.tensor(options.itc_temperature).log())
        self.rescaling = Rescaling()
        encoder = build_encoder(self.rescaling.fit(dataset.content), config, width // n_modalities)
        self.register_buffer("present", encoder.present, persistent=False)
        self.has_gaps = not encoder.present[1:].all()
        self.content = ItemTable(
            encoder,
            (self.n_items, n_modalities, width // n_modalities),
            slices=math.ceil(len(dataset) / config["train_batch_size"]) if sliced else 1,
            chunk_size=options.encoder_batch_size or chunk_size(encoder.activations, config["device"]),
        )

    def fuse(self, modalities: Tensor) -> Tensor:
        """Equation 4. A missing modality takes the mean of the items that have it."""
        _, n_modalities, size = modalities.shape
        fused = modalities.flatten(1)
        if self.has_gaps:
            present = self.present.repeat_interleave(size, dim=1)
            fused = torch.where(present, fused, (fused.detach() * present).sum(0) / present.sum(0))
        weights = self.fusion_logits.softmax(0) * (self.options.content_scale * math.sqrt(n_modalities))
        fused, spare = fused * weights.repeat_interleave(size), self.ids.shape[1] - fused.shape[1]
        return functional.pad(fused, (0, spare)) if spare else fused

    def nodes(self, modalities: Tensor) -> Tensor:
        """Equations 2 and 3. They are linear, so one pass of L products gives the mean of all layers."""
        items = self.fuse(modalities)
        content = torch.cat([self.history_mean @ items, items])
        if not self.options.unified_gnn:
            # Propagation treats columns apart, so this is a LightGCN for the IDs and one for each modality.
            return graphs.propagate(self.graph, torch.cat([self.ids, content], dim=1), self.options.n_layers)
        start = self.ids + content
        with_self = start.add(content, alpha=1 + self.options.epsilon)
        return graphs.propagate(self.graph, start, self.options.n_layers, added=with_self)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.split(self.nodes(self.content()))

    def contrast(self, modalities: Tensor, items: Tensor) -> Tensor:
        """Equation 5 for each pair of modalities, over the distinct items that have both."""
        found, total, pairs = distinct(items), modalities.new_zeros(()), modalities.new_zeros(())
        rows, present = modalities.index_select(0, found.ids), self.present[found.ids] & (found.counts > 0)[:, None]
        temperature, with_positive = self.log_temperature.exp(), self.options.itc_with_positive
        for first, second in combinations(range(modalities.shape[1]), 2):
            both = present[:, first] & present[:, second]
            term = losses.two_way_contrast(
                rows[:, first], rows[:, second], temperature, both, with_positive=with_positive
            )
            has_rivals = both.sum() > 1
            total, pairs = total + has_rivals * term, pairs + has_rivals
        return total / pairs.clamp(min=1)

    def loss(self, batch: Batch) -> Tensor:
        modalities = self.content()
        loss = losses.bpr(*self.batch_rows(self.nodes(modalities), batch))
        if self.options.reg_weight:
            loss = loss + self.options.reg_weight * losses.squared_norm(*self.batch_rows(self.ids, batch))
        if self.options.lambda_c:
            # Contrasting stale rows oscillates, so the sliced mode takes the rows that it has just encoded.
            items = self.content.fresh_items() if self.content.slices > 1 else batch.positives
            loss = loss + self.options.lambda_c * self.contrast(modalities, items)
        return loss

    def modality_vectors(self) -> dict[str, Tensor]:
        return dict(zip(self.modality_names, self.content.table.unbind(1), strict=True))

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        """An item without edges or ID is a multiple of its fused content."""
        config, weights, table = trained.config, trained.weights, trained.weights["content.table"]
        modalities, present = encode_new_items(trained, new)
        filled = modalities.where(present[:, :, None], table[trained.warm_items].mean(0))
        shares, width = weights["fusion_logits"].softmax(0)[:, None], UGTOptions.read(config).embedding_size
        margins = trained.scorer.items.shape[1] - width, width - table[0].numel()
        vectors, probes = (
            functional.pad((rows * shares).flatten(1), margins) for rows in (filled, table[trained.probes])
        )
        return trained.scorer.with_items(trained.gain(probes) * vectors)

    def earlier_rows(self, earlier: Earlier) -> dict[str, Tensor]:
        return super().earlier_rows(earlier) | word_rows(self.content, earlier)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": self.parameters_except(self.content.parameters())},
            *encoder_groups(self.content, self.options),
        ]
