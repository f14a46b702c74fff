"""Tables and affine maps with the papers' initialisers, and maps of item features."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from recbole_mm.blocks.held import Held
from recbole_mm.blocks.repeats import distinct

Xavier = Literal["uniform", "normal"]


def _start(weight: Tensor, xavier: Xavier) -> Tensor:
    return nn.init.xavier_uniform_(weight) if xavier == "uniform" else nn.init.xavier_normal_(weight)


def table(rows: int, *widths: int, xavier: Xavier = "uniform", trainable: bool = True) -> nn.Parameter:
    """An embedding table with Xavier's initialisation.

    Args:
        rows: The number of rows, with the padding.
        *widths: The width, or those of several tables that lie side by side and are initialised apart.
        xavier: The distribution to draw from.
        trainable: Whether training changes it.
    """
    return nn.Parameter(torch.cat([_start(torch.empty(rows, width), xavier) for width in widths], dim=1), trainable)


def affine(inputs: int, outputs: int, xavier: Xavier | None = None, *, bias: bool = True) -> nn.Linear:
    """A linear layer.

    Args:
        inputs: The width of its input.
        outputs: The width of its output.
        xavier: The distribution of Xavier's initialisation, or None for torch's own.
        bias: Whether it adds a bias.
    """
    layer = nn.Linear(inputs, outputs, bias)
    if xavier:
        _start(layer.weight, xavier)
    return layer


def gate(width: int) -> nn.Module:
    """A square linear layer and a sigmoid.

    Args:
        width: The width of its input and output.
    """
    return nn.Sequential(nn.Linear(width, width), nn.Sigmoid())


def dropped(rows: Tensor, share: float | Tensor) -> Tensor:
    """Dropout, from uniform numbers, which a CPU draws faster than torch's own masks.

    Args:
        rows: Any tensor of real numbers.
        share: The chance that an entry becomes zero. The others are scaled to keep the mean.
    """
    return rows * torch.rand_like(rows, dtype=torch.float32).ge_(share).div_(1 - share)


class FeatureMap(nn.Module):
    """One modality's features through a layer.

    Args:
        features: A row for each item.
        layer: What maps them.
        trainable: Whether training changes the features too.
    """

    features: Tensor

    def __init__(self, features: Tensor, layer: nn.Module, *, trainable: bool = False) -> None:
        super().__init__()
        self.layer, self.held = layer, None if trainable else Held()
        if trainable:
            self.features = nn.Parameter(features.clone())
        else:
            self.register_buffer("features", features, persistent=False)

    def forward(self, items: Tensor | None = None) -> Tensor:
        """The mapped features.

        Args:
            items: The items' numbers, or None for all.
        """
        if self.held is not None and self.held.pending is not None:
            [mapped] = self.held(lambda: [self.layer(self.features)])
            return mapped if items is None else mapped.index_select(0, items)
        if items is None:
            return self.layer(self.features)
        found = distinct(items)
        return self.layer(self.features.index_select(0, found.ids)).index_select(0, found.position)


class FeatureMaps(nn.ModuleList):
    """A linear map for each modality. Calling it gives a list with each modality's mapped features.

    Args:
        features: Each modality's matrix, with a row for each item.
        width: The width of the mapped features.
        xavier: The distribution of Xavier's initialisation, or None for torch's own.
        bias: Whether each map adds a bias.
        trainable: Whether training changes the features too.
    """

    def __init__(
        self,
        features: Iterable[Tensor],
        width: int,
        xavier: Xavier | None = None,
        *,
        bias: bool = True,
        trainable: bool = False,
    ) -> None:
        super().__init__(
            FeatureMap(rows, affine(rows.shape[1], width, xavier, bias=bias), trainable=trainable) for rows in features
        )

    def features(self) -> list[Tensor]:
        return [modality.features for modality in self if isinstance(modality, FeatureMap)]

    def forward(self, items: Tensor | None = None) -> list[Tensor]:
        return [modality(items) for modality in self]
