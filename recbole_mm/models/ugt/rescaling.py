"""Moderates ready-made vectors before a trainable encoder reads them, and scales those of new items alike."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dataset_converters.errors import InputError
from recbole_mm.blocks.scaling import moderated
from recbole_mm.data.content import Content, ReadyVectors


class Rescaling(nn.Module):
    """Holds the scales of each modality that needed any, under its position. Ordinary content leaves it empty."""

    def fit(self, content: Mapping[str, Content]) -> dict[str, Content]:
        result = dict(content)
        for position, (name, modality) in enumerate(content.items()):
            if isinstance(modality, ReadyVectors):
                given, present = torch.from_numpy(modality.rows), torch.from_numpy(modality.present)
                rows, scales = moderated(given, present)
                if rows is not given:
                    result[name] = ReadyVectors((rows * present[:, None]).numpy())
                    self.register_buffer(str(position), scales)
        return result

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        if any(prefix + name not in state for name in self._buffers):
            raise InputError("These weights were trained without rescaling the extreme feature values. Train again.")
        super()._load_from_state_dict(state, prefix, *args)


def rescaled(content: Mapping[str, Content], weights: Mapping[str, Tensor], prefix: str) -> dict[str, Content]:
    """`content` at the scales of the `Rescaling` that is stored in `weights` under `prefix`."""
    result = dict(content)
    for position, (name, modality) in enumerate(content.items()):
        if isinstance(modality, ReadyVectors) and (scales := weights.get(f"{prefix}{position}")) is not None:
            rows = modality.rows * modality.present[:, None]
            rows[1:] *= scales.cpu().numpy()
            result[name] = ReadyVectors(rows)
    return result
