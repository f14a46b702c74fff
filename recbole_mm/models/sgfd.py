"""SGFD: "Semantic-Guided Feature Distillation for Multimodal Recommendation", Liu et al., ACM MM 2023, on GRCN.

S_m = unit(Aff(F_m)), which GRCN reads;  T_m = unit(a chain of narrowing maps of F_m);  k_m, k = classifiers
L_sem = xent(k([T_1 | ...])) + mean of xent(softmax(k_m(T_m))), against each item's category
loss = GRCN's + a L_sem + b mean of (|softmax(k_m(T_m) / tau) - softmax(k_m(S_m) / tau)| + (S_m - T_m)^2)
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dataset_converters.errors import InputError
from recbole_mm.blocks.repeats import distinct
from recbole_mm.data.dataset import MultiModalDataset
from recbole_mm.features.attributes import item_attributes
from recbole_mm.model_options import Positive, Weight
from recbole_mm.models.base import Batch
from recbole_mm.models.grcn import GRCN, GRCNOptions
from recbole_mm.options import Options


class SGFDOptions(GRCNOptions):
    label_field: str  # the category; "" for the first field, or else clusters of the content
    semantic_weight: Weight  # a
    distillation_weight: Weight  # b
    temperature: Positive  # tau


class SGFD(GRCN):
    """GRCN whose feature maps learn from deeper teachers that predict each item's category."""

    options: SGFDOptions
    id_tables = None  # its classes are numbered anew for each dataset
    reads_fields = True
    labels: Tensor

    def __init__(self, config: Options, dataset: MultiModalDataset) -> None:
        super().__init__(config, dataset)
        attributes, width = item_attributes(config, dataset), self.options.embedding_size
        name = self.options.label_field or ("text" if "text" in attributes else next(iter(attributes)))
        if name not in attributes:
            raise InputError(f"label_field cannot be '{name}'. Choose one of: {', '.join(attributes)}.")
        values = attributes[name]
        labels = np.where(values.getnnz(axis=1), np.asarray(values.argmax(axis=1)).ravel(), -1)
        self.register_buffer("labels", torch.from_numpy(labels), persistent=False)
        self.teachers = nn.ModuleList(_teacher(rows.shape[1], width) for rows in self.project.features())
        self.classifiers = nn.ModuleList(nn.Linear(width, values.shape[1]) for _ in self.project)
        self.joint_classifier = nn.Sequential(
            nn.Linear(len(self.project) * width, width), nn.LeakyReLU(), nn.Linear(width, values.shape[1])
        )

    def loss(self, batch: Batch) -> Tensor:
        projected = self.project()
        items, _, repeats, _ = distinct(batch.items)
        labels, shares = self.labels[items], repeats / repeats.sum()

        def xent(logits: Tensor) -> Tensor:
            return shares @ functional.cross_entropy(logits, labels, ignore_index=-1, reduction="none")

        teachers, semantic, distilled, tau = [], [], [], self.options.temperature
        for features, rows, teach, classify in zip(
            self.project.features(), projected, self.teachers, self.classifiers, strict=True
        ):
            teachers.append(functional.normalize(teach(features.index_select(0, items))))
            learned, logits = functional.normalize(rows.index_select(0, items)), classify(teachers[-1])
            semantic.append(xent(logits.softmax(1)))  # the softmax is applied twice, as in the authors' code
            response = ((logits / tau).softmax(1) - (classify(learned) / tau).softmax(1)).abs().mean(1)
            distilled.append(shares @ (response + (learned - teachers[-1]).square().mean(1)))
        meaning = xent(self.joint_classifier(torch.cat(teachers, dim=1))) + torch.stack(semantic).mean()
        return (
            self.ranking_loss(batch, projected)
            + self.options.semantic_weight * meaning
            + self.options.distillation_weight * torch.stack(distilled).mean()
        )


def _teacher(inputs: int, outputs: int) -> nn.Sequential:
    widths = [inputs]
    while widths[-1] // 4 > outputs:
        widths.append(widths[-1] // 4)
    return nn.Sequential(*(nn.Linear(*pair) for pair in pairwise([*widths, outputs])))
