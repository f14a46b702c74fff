"""DRAGON: "Enhancing Dyadic Relations with Homogeneous Graphs for Multimodal Recommendation", Zhou et al., ECAI 2023.
It is DualGNN with the modalities side by side, and FREEDOM's content graph S over the items:

    a_u = [w_1,u H_1,u | ...];  X = a + U a;  b_i = [H_1,i | ...];  Y = b + S b
"""

from torch import Tensor

from recbole_mm.features.item_graphs import frozen_item_graph
from recbole_mm.model_options import Share, Size
from recbole_mm.models.dualgnn import DualGNN, DualGNNOptions


class DRAGONOptions(DualGNNOptions):
    knn_k: Size
    text_weight: Share  # in the item graph; the other modalities share the rest


class DRAGON(DualGNN):
    """Modalities side by side, smoothed over a graph of users and a graph of items."""

    options: DRAGONOptions

    def add_item_graph(self, features: dict[str, Tensor]) -> None:
        self.item_graph = frozen_item_graph(features, self.options.knn_k, self.options.text_weight, self.config)

    def join(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        items = items.flatten(1)
        return users.flatten(1), items + self.item_graph @ items
