"""Tables and affine maps with the papers' initialisers, and maps of item features."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn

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
        self.layer, self.holds = layer, False
        self.can_hold = not trainable and isinstance(layer, nn.Linear)
        self.then: Callable[[Tensor], Tensor] = Tensor.contiguous  # a fixed step after mapping all items, held with it
        self._held: tuple[Tensor, Tensor] | None = None
        if trainable:
            self.features = nn.Parameter(features.clone())
        else:
            self.register_buffer("features", features, persistent=False)

    def forward(self, items: Tensor | None = None) -> Tensor:
        """For all items, or for these."""
        if self.holds:
            if self._held is None:
                mapped = self.then(self.layer(self.features))
                self._held = mapped, mapped.detach().requires_grad_()
            return self._held[1] if items is None else self._held[1].index_select(0, items)
        if items is None:
            return self.then(self.layer(self.features))
        if items.is_cuda:  # where finding the distinct ones would wait for the device
            return self.layer(self.features.index_select(0, items))
        distinct, position = items.unique(return_inverse=True)
        return self.layer(self.features.index_select(0, distinct)).index_select(0, position)

    def pass_gradient(self) -> None:
        """Give the layer what its held output has gathered, and let go of that."""
        if self._held is not None and self._held[1].grad is not None:
            self._held[0].backward(self._held[1].grad)
        self._held = None


@contextmanager
def held_maps(model: nn.Module | None) -> Iterator[list[FeatureMap]]:
    """If some frozen features are wide, each map of frozen ones is computed once until its `pass_gradient`.

    Its output stays exact, as the layer does not change meanwhile. It only learns from larger batches.
    """
    maps = [
        module for module in (model.modules() if model else ()) if isinstance(module, FeatureMap) and module.can_hold
    ]
    maps = maps if any(feature_map.features.shape[1] >= WIDE for feature_map in maps) else []
    for feature_map in maps:
        feature_map.holds = True
    try:
        yield maps
    finally:
        for feature_map in maps:
            feature_map.holds, feature_map._held = False, None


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

    def follow_with(self, step: Callable[[Tensor], Tensor]) -> None:
        for modality in self:
            vars(modality)["then"] = step

    def features(self) -> list[Tensor]:
        return [modality.features for modality in self if isinstance(modality, FeatureMap)]

    def forward(self, items: Tensor | None = None) -> list[Tensor]:
        return [modality(items) for modality in self]
