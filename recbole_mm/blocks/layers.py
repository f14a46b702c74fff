"""Tables and affine maps with the papers' initialisers, and maps of item features."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from recbole_mm.blocks.held import Held
from recbole_mm.blocks.repeats import distinct

Xavier = Literal["uniform", "normal"]
WIDE = 1024


def _start(weight: Tensor, xavier: Xavier) -> Tensor:
    return nn.init.xavier_uniform_(weight) if xavier == "uniform" else nn.init.xavier_normal_(weight)


def table(rows: int, *widths: int, xavier: Xavier = "uniform", trainable: bool = True) -> nn.Parameter:
    """One table for each width, side by side."""
    return nn.Parameter(torch.cat([_start(torch.empty(rows, width), xavier) for width in widths], dim=1), trainable)


def affine(inputs: int, outputs: int, xavier: Xavier | None = None, *, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    if xavier:
        _start(layer.weight, xavier)
    return layer


def gate(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.Sigmoid())


class FeatureMap(nn.Module):
    """One modality's features through `layer`. Trainable features start at the given values."""

    features: Tensor

    def __init__(self, features: Tensor, layer: nn.Module, *, trainable: bool = False) -> None:
        super().__init__()
        self.layer, self.held = layer, None if trainable else Held()
        if trainable:
            self.features = nn.Parameter(features.clone())
        else:
            self.register_buffer("features", features, persistent=False)

    def forward(self, items: Tensor | None = None) -> Tensor:
        """For all items, or for these."""
        if self.held is not None and self.held.pending is not None:
            [mapped] = self.held(lambda: [self.layer(self.features)])
            return mapped if items is None else mapped.index_select(0, items)
        if items is None:
            return self.layer(self.features)
        found = distinct(items)
        return self.layer(self.features.index_select(0, found.ids)).index_select(0, found.position)


def has_wide_frozen_features(model: nn.Module) -> bool:
    maps = (module for module in model.modules() if isinstance(module, FeatureMap))
    return any(module.held is not None and module.features.shape[1] >= WIDE for module in maps)


class FeatureMaps(nn.ModuleList):
    """An affine map to `width` for each modality."""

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
