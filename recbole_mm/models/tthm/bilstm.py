"""A bidirectional LSTM over padded rows of unequal length."""

import torch
from torch import Tensor, nn


class BiLSTM(nn.Module):
    """Equal to torch's on packed sequences, which miss the fast CPU kernel; here each row is reversed in place."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        widths = [width] + [2 * width] * (layers - 1)
        self.ahead, self.back = (
            nn.ModuleList(nn.LSTM(inputs, width, batch_first=True) for inputs in widths) for _ in range(2)
        )

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:
        """Rows x steps x twice the width, with zeros past each row's length."""
        steps, ends = torch.arange(states.shape[1], device=states.device), lengths[:, None]
        mirror = torch.where(steps < ends, ends - 1 - steps, steps)[..., None]

        def mirrored(rows: Tensor) -> Tensor:
            return rows.gather(1, mirror.expand_as(rows))

        # Many processors have no LSTM kernel for bfloat16.
        with torch.autocast(states.device.type, enabled=False):
            for ahead, back in zip(self.ahead, self.back, strict=True):
                states = torch.cat([ahead(states)[0], mirrored(back(mirrored(states))[0])], dim=2)
        return states * (steps < ends)[..., None]
