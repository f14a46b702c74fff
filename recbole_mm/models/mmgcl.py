"""MMGCL: "Multi-modal Graph Contrastive Learning for Micro-video Recommendation", Yi et al., SIGIR 2022.

x_u(G), y_i(G) = read-outs of a LightGCN channel for the IDs and for each modality, on the graph G
s(u, i) = <x_u(A), y_i(A)>;  A_e lacks some edges and A_n some nodes, drawn at each step
contrast "pairs": loss = BPR + 2 alpha InfoNCE(x_u(A_e), y_i(A_e))
contrast "views": loss = BPR + alpha InfoNCE(the A_e view, the view with one modality on A_n), for both sides
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from recbole_mm.blocks import graphs, losses
from recbole_mm.blocks.channels import Channels
from recbole_mm.blocks.edges import Edges, Weighted
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.item_graphs import modality_weights
from recbole_mm.model_options import Count, Dropout, FeatureMapOptions, Positive, Share, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class MMGCLOptions(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    contrast: Literal["pairs", "views"]  # pairs, as the released code trains; views, as the paper describes
    contrastive_weight: Weight  # alpha
    temperature: Positive
    dropout: Dropout  # the share of edges, or of nodes, that a view loses
    text_weight: Share  # with contrast: views, the chance that text is the masked modality


class MMGCL(MultiModalRecommender):
    """A LightGCN for each modality, with a contrast on graphs that have lost edges or nodes."""

    options: MMGCLOptions
    id_tables = IdTables(users=["channels.users"], items=["channels.items"])
    pair_of_edge: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, pairs = self.frozen_features(config, dataset), dataset.pairs()
        self.masking_odds = torch.tensor(modality_weights(features, self.options.text_weight))
        self.channels = Channels(self.n_users, self.n_items, features.values(), self.options.embedding_size)
        self.graph, self.edges = graphs.adjacency(pairs), Edges(graphs.bipartite(pairs))
        ends = torch.stack([self.edges.senders, self.edges.receivers]).sort(0).values
        pair_of_edge = (ends[0] * sum(pairs.shape) + ends[1]).unique(return_inverse=True)[1]
        self.register_buffer("pair_of_edge", pair_of_edge, persistent=False)

    def spread(self, graph: graphs.Graph, start: list[Tensor]) -> list[Tensor]:
        return [graphs.propagate(graph, channel, self.options.n_layers) for channel in start]

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.channels.read(*self.split(torch.cat(self.spread(self.graph, self.channels()), dim=1)))

    def kept(self, count: int) -> Tensor:
        return (torch.rand(count, device=self.pair_of_edge.device) >= self.options.dropout).float()

    def remaining(self, kept_edges: Tensor) -> Weighted:
        return Weighted(self.edges, self.edges.normalised(kept_edges))

    def loss(self, batch: Batch) -> Tensor:
        start = self.channels()
        users, positives, negatives = self.batch_rows(self.spread(self.graph, start), batch)
        loss = losses.bpr(*self.channels.read(users, positives), self.channels.read_item(negatives))
        fewer_edges = self.remaining(self.kept(len(self.pair_of_edge) // 2)[self.pair_of_edge])
        view = self.channels.read(*self.batch_rows(self.spread(fewer_edges, start), batch)[:2])
        if self.options.contrast == "views":
            contrast = self.contrast_views(view, start, (users, positives, negatives), batch)
        else:
            contrast = 2 * losses.info_nce(*view, self.options.temperature, ids=(batch.users, batch.positives))
        return loss + self.options.contrastive_weight * contrast

    def contrast_views(
        self, view: tuple[Tensor, Tensor], start: list[Tensor], rows: tuple[Tensor, ...], batch: Batch
    ) -> Tensor:
        """An item's hard negative is itself with the drawn modality taken from another item."""
        width, temperature = self.options.embedding_size, self.options.temperature
        drawn = 1 + int(self.masking_odds.multinomial(1))
        first = width * drawn

        def with_channel(whole: Tensor, channel: Tensor) -> Tensor:
            return whole.slice_scatter(channel, dim=1, start=first, end=first + width)

        kept = self.kept(len(start[0]))
        fewer_nodes = self.remaining(kept[self.edges.senders] * kept[self.edges.receivers])
        masked = self.batch_rows(self.spread(fewer_nodes, [start[drawn]]), batch)
        users, items = self.channels.read(with_channel(rows[0], masked[0]), with_channel(rows[1], masked[1]))
        hard = self.channels.read_item(with_channel(rows[1], rows[2].narrow(1, first, width)))
        anchor, items, hard = map(functional.normalize, (view[1], items, hard))
        logits = torch.cat([anchor @ items.T, losses.dot(anchor, hard)[:, None]], dim=1) / temperature
        return losses.info_nce(view[0], users, temperature) - logits.log_softmax(1).diagonal().mean()
