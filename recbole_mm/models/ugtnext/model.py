"""UGTNext: this package's own recipe for events in time order.

Z = whitened content;  e_i = unit(Q_i + Z_i W);  h = a causal network over the e of a history
loss = softmax of <h, e_next> / T against shared negatives, at every position
s(u, i) = a ranker, fitted on validation, of <h, e_i>, transitions, co-occurrence, EASE, content, trends and repeats
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import losses, reranking, spectra
from recbole_mm.blocks.events import UserEvents
from recbole_mm.blocks.histories import Histories, Query
from recbole_mm.blocks.reranking import Ranker, Reranked
from recbole_mm.blocks.scorer import Scorer
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.data.new_items import NewItems
from recbole_mm.features.item_graphs import content_neighbours
from recbole_mm.model_options import BoundedTemperature, Dropout, Positive, Share, Size, require_multiple
from recbole_mm.models.base import Batch
from recbole_mm.models.history import HistoryOptions
from recbole_mm.models.sequence import SequenceRecommender
from recbole_mm.models.trained import Trained
from recbole_mm.models.ugtnext import fitting
from recbole_mm.models.ugtnext.network import TimedAttention
from recbole_mm.models.ugtnext.statistics import statistics_of, timeline_of
from recbole_mm.models.warm_start import Earlier, IdTables
from recbole_mm.options import Options


class UGTNextOptions(HistoryOptions):
    embedding_size: Size

    # Content
    content_size: Size  # principal components of each modality
    whitening: Share  # 0 keeps their spreads, and 1 makes them equal
    id_dropout: Dropout  # how often an item is trained on by its content alone

    # Network
    n_layers: Size
    n_heads: Size
    dropout: Dropout
    temperature: BoundedTemperature
    negative_count: Size  # shared by a batch

    # Ranker
    candidate_count: Size  # of the items that a user lacks, and as many of their own
    ranker_size: Size  # its hidden layer
    ease_size: Size  # the rank of EASE
    ease_penalty: Positive

    def check(self) -> None:
        require_multiple(self, "embedding_size", "n_heads")


class UGTNext(SequenceRecommender):
    """The one to pick for what comes next: a sequence network over content, reranked with counts of recent events."""

    options: UGTNextOptions
    id_tables = IdTables(items=["ids"])
    exports_vectors = False
    chosen_on_validation = tuple(f"ranker.{name}" for name in Ranker._fields)
    content: Tensor
    warm_items: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        options, width = self.options, self.options.embedding_size
        features = self.frozen_features(config, dataset) if dataset.content else {}
        self.whitening = _buffers(_whitening(features.values(), options))
        content = _whitened(list(features.values()), self.whitening.state_dict(), self.n_items)
        self.register_buffer("content", content, persistent=False)
        is_warm = torch.from_numpy(self.train_pairs.getnnz(axis=0) > 0)
        self.register_buffer("warm_items", is_warm.nonzero()[:, 0], persistent=False)
        self.ids = nn.Parameter(0.02 * torch.randn(self.n_items, width) * is_warm[:, None])
        self.project = nn.Parameter(0.06 * torch.randn(content.shape[1], width))
        self.ranker = _buffers(Ranker(*map(torch.from_numpy, fitting.untrained(options.ranker_size)))._asdict())

        self.alike = sparse.csr_matrix((self.n_items, self.n_items), dtype=np.float32)
        if features:
            columns, cosines = (
                rows.numpy() for rows in content_neighbours(content, reranking.CONTENT_NEIGHBOURS + 1, config)
            )
            others = cosines * (columns != np.arange(self.n_items)[:, None])
            self.alike = reranking.content_graph(columns, others, self.n_items)
        self.follows_time = dataset.split_order == "time"
        self.timeline = timeline_of(dataset.events)
        self.statistics = self._statistics()

    @staticmethod
    def build_network(options: UGTNextOptions) -> nn.Module:
        sizes = options.embedding_size, options.n_layers, options.n_heads, options.history_length
        return TimedAttention(*sizes, options.dropout)

    def embed(self, items: Tensor) -> Tensor:
        ids = self.ids.index_select(0, items)
        if self.training and self.modality_names:
            ids = ids * (torch.rand_like(ids[:, :1]) >= self.options.id_dropout)
        return losses.unit(ids + self.content.index_select(0, items) @ self.project)

    def item_vectors(self) -> Tensor:
        return self.embed(self.everyone()[1])

    def loss(self, batch: Batch) -> Tensor:
        states, targets, _ = self.next_items(batch, self.embed)
        draws = torch.randint(len(self.warm_items), (self.options.negative_count,), device=targets.device)
        positives, negatives = self.embed(torch.cat([targets, self.warm_items[draws]])).split(
            [len(targets), len(draws)]
        )
        states, shares = states / self.options.temperature, torch.full_like(states[:, 0], 1 / len(states))
        return losses.log_partition(states, negatives, shares, bounded=True) - losses.dot(states, positives).mean()

    def parameter_groups(self) -> list[dict]:
        # Every event moves the maps, and few move an ID.
        maps = [self.project, *(weight for name, weight in self.network.named_parameters() if "_bias" not in name)]
        return [{"params": self.parameters_except(maps)}, {"params": maps, "lr": self.config["learning_rate"] / 3}]

    def _statistics(self) -> reranking.Statistics:
        sizes = self.options.ease_size, self.options.ease_penalty
        return statistics_of(self.timeline, self.content.cpu().numpy(), self.alike, *sizes, at_end=self.follows_time)

    def look_back_on(self, events: Histories) -> None:
        """Other users' held-out events are counted only in a split by time, where they precede every query."""
        grown = len(events.items) != len(self.known_events.items)
        super().look_back_on(events)
        if grown:
            self.timeline = timeline_of(events)
            self.statistics = self._statistics() if self.follows_time else self.statistics

    def before_validation(self, held_out: sparse.csr_matrix) -> None:
        self._keep(fitting.fitted(self.as_scorer(), held_out, self.config["seed"]))

    def _keep(self, ranker: Ranker) -> None:
        self.ranker.load_state_dict({name: torch.tensor(values) for name, values in ranker._asdict().items()})

    def warm_start(self, earlier: Earlier) -> None:
        assert isinstance(earlier.scorer, Reranked)
        known = earlier.scorer.statistics
        project = earlier.content_map(self.content, torch.tensor(known.content), earlier.weights["project"])
        super().warm_start(replace(earlier, weights={**earlier.weights, "project": project}))
        # The earlier model has not seen the newest events, so they serve its ranker as validation would.
        later = self._pairs_after(earlier.scorer.timeline.days.max(), earlier)
        if later.nnz:
            self._keep(fitting.updated(earlier.scorer, later, self.config["seed"]))
        # The ranker was fitted on statistics of the earlier kind, however the newer dataset is split.
        if self.follows_time != (len(known.moments) == 1):
            self.follows_time = not self.follows_time
            self.statistics = self._statistics()

    def _pairs_after(self, day: float, earlier: Earlier) -> sparse.csr_matrix:
        """In the earlier model's numbers, without the users and items that it lacks."""
        events = UserEvents(*self.timeline)
        users, items = earlier.users.numpy()[events.users], earlier.items.numpy()[events.items]
        kept = (events.times > day) & (users > 0) & (items > 0)
        entries = np.ones(kept.sum(), np.float32), (users[kept], items[kept])
        return sparse.csr_matrix(entries, (len(earlier.scorer.users), len(earlier.scorer.items))).sign()

    def as_scorer(self) -> Reranked:
        return Reranked(
            *self.final_vectors(),
            profiled=np.ones(self.n_users, bool),  # without a history, the trends answer
            timeline=self.timeline,
            statistics=self.statistics,
            ranker=Ranker(*(self.ranker.get_buffer(name).cpu().numpy().copy() for name in Ranker._fields)),
            candidate_count=self.options.candidate_count,
        )

    @torch.no_grad()
    def score_query(self, query: Query) -> Tensor:
        scorer, real = self.as_scorer(), query.items > 0
        with self._evaluating():
            vectors = self.query_vectors(query, scorer.items)
        events = Histories(functional.pad(real.sum(1).cumsum(0), (1, 0)), query.items[real], query.times[real])
        return replace(scorer, users=vectors, timeline=timeline_of(events)).scores(np.arange(len(vectors)))

    def predict(self, interaction: Interaction) -> Tensor:
        return self.as_scorer().pair_scores(interaction[self.USER_ID].cpu().numpy(), interaction[self.ITEM_ID])

    @staticmethod
    def with_new_items(trained: Trained, new: NewItems) -> Scorer:
        assert isinstance(trained.scorer, Reranked)
        known, whitening = trained.features(), trained.weights_under("whitening.")
        features = [torch.cat([known[name][:1], rows]) for name, rows in trained.new_features(new).items()]
        content = _whitened(features, whitening, len(new.ids) + 1)[1:]
        return trained.scorer.with_content(losses.unit(content @ trained.weights["project"]), content.numpy())


def _buffers(tensors: Mapping[str, Tensor]) -> nn.Module:
    module = nn.Module()
    for name, values in tensors.items():
        module.register_buffer(name, values)
    return module


def _whitening(features: Iterable[Tensor], options: UGTNextOptions) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for number, rows in enumerate(features):
        centre, axes = spectra.whitening(functional.normalize(rows), options.content_size, options.whitening)
        tensors |= {f"centre_{number}": centre, f"axes_{number}": axes.contiguous()}
    return tensors


def _whitened(features: Sequence[Tensor], whitening: Mapping[str, Tensor], n_items: int) -> Tensor:
    """The modalities side by side, so that a product of two rows is their mean cosine."""
    parts = [
        spectra.components(functional.normalize(rows), whitening[f"centre_{number}"], whitening[f"axes_{number}"])
        for number, rows in enumerate(features)
    ]
    return torch.cat(parts, dim=1) / len(parts) ** 0.5 if parts else torch.zeros(n_items, 1)
