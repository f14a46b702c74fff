"""BM3: "Bootstrap Latent Representations for Multi-modal Recommendation", Zhou et al., WWW 2023.

[X ; H] = LightGCN([P ; Q]);  Y = H + Q;  Z_m = Aff_m(F_m);  s(u, i) = <g(X_u), g(Y_i)>
D(a, b) = 1 - cos(g(a), b after dropout and without gradient)
loss = D(X_u, Y_i) + D(Y_i, X_u) + w sum_m (D(Z_m, Y_i) + D(Z_m, Z_m)) + lambda (|X| + |Y|) / N
"""

from torch import Tensor

from recbole_mm.blocks import graphs, layers, losses
from recbole_mm.blocks.repeats import distinct
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.model_options import Count, Dropout, FeatureMapOptions, Size, Weight
from recbole_mm.models.base import Batch, MultiModalRecommender
from recbole_mm.models.warm_start import IdTables
from recbole_mm.options import Options


class BM3Options(FeatureMapOptions):
    embedding_size: Size
    n_layers: Count
    dropout: Dropout  # of the targets
    contrastive_weight: Weight  # w
    reg_weight: Weight  # lambda
    trainable_features: bool  # true also trains the feature tables, as MMRec does


class BM3(MultiModalRecommender):
    """Learns without negatives, by predicting dropped-out copies of its own vectors."""

    options: BM3Options
    id_tables = IdTables(nodes=["ids"])
    reads_negatives = False

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        features, width = self.frozen_features(config, dataset), self.options.embedding_size
        self.ids = self.node_table(width)
        self.graph = graphs.adjacency(dataset.pairs())
        self.project = layers.FeatureMaps(features.values(), width, "normal", trainable=self.options.trainable_features)
        self.predictor = layers.affine(width, width, "normal")

    def encode(self) -> tuple[Tensor, Tensor]:
        users, items = self.split(graphs.propagate(self.graph, self.ids, self.options.n_layers))
        return users, items + self.split(self.ids)[1]

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.encode()
        return self.predictor(users), self.predictor(items)

    def views(self, rows: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The prediction and the target, at unit length. A node that the batch repeats keeps its mask."""
        found = distinct(nodes)
        kept = rows.new_empty(len(found.ids), rows.shape[1]).uniform_().ge_(self.options.dropout)
        return losses.unit(self.predictor(rows)), losses.unit(kept.index_select(0, found.position).mul_(rows.detach()))

    def loss(self, batch: Batch) -> Tensor:
        users, items = self.encode()
        user, user_target = self.views(users.index_select(0, batch.users), batch.users)
        item, item_target = self.views(items.index_select(0, batch.positives), batch.positives)
        loss = _distance(user, item_target) + _distance(item, user_target)
        for rows in self.project(batch.positives):
            content, content_target = self.views(rows, batch.positives)
            alignment = _distance(content, item_target) + _distance(content, content_target)
            loss = loss + self.options.contrastive_weight * alignment
        return loss + self.options.reg_weight * losses.frobenius_norm(items, users)


def _distance(prediction: Tensor, target: Tensor) -> Tensor:
    return 1 - losses.dot(prediction, target).mean()
