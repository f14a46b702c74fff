"""DiffMM's diffusion model over a user's row x of the interaction matrix.

D(x, t) = Aff(tanh(Aff([dropout(x) | Aff(e_t)])));  y = D(sqrt(a_t) x + sqrt(1 - a_t) noise, t)
loss = c_t mean((y - x)^2) + eta mean((y Z_m - x Q)^2), where c_t is the fall in a / (1 - a) at step t
reverse step: x <- (b_t sqrt(a_(t-1)) D(x, t) + (1 - a_(t-1)) sqrt(1 - b_t) x) / (1 - a_t)
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_mm.blocks import layers, losses
from recbole_mm.blocks.noise import dropout
from recbole_mm.blocks.sparse import SparseMatrix
from recbole_mm.blocks.top_k import products, top_k

STEPS = 5
_TIME_WIDTH, _DROPOUT, _BIAS_DEVIATION, _BLOCK_USERS = 10, 0.5, 1e-3, 1024
_SIGNAL = 1 - np.linspace(1e-5, 2e-3, STEPS)
_B = np.append(1e-4, 1 - _SIGNAL[1:] / _SIGNAL[:-1])
_A = np.cumprod(1 - _B)


class Denoiser(nn.Module):
    """Both large layers have a row for each item. The last column of `item_outputs` is its bias."""

    time_codes: Tensor
    schedule: Tensor

    def __init__(self, n_items: int, width: int) -> None:
        super().__init__()
        first, last = (layers.table(rows, width, xavier="normal").data for rows in (n_items + _TIME_WIDTH, n_items))
        self.item_inputs = nn.Parameter(first[:n_items].clone())
        self.item_outputs = nn.Parameter(torch.cat([last, _BIAS_DEVIATION * torch.randn(n_items, 1)], dim=1))
        embed, enter = layers.affine(_TIME_WIDTH, _TIME_WIDTH, "normal"), nn.Linear(_TIME_WIDTH, width)
        enter.weight.data.copy_(first[n_items:].T)
        for layer in (embed, enter):
            nn.init.normal_(layer.bias, std=_BIAS_DEVIATION)
        self.time = nn.Sequential(embed, enter)
        angles = torch.outer(torch.arange(STEPS), 10000 ** -(torch.arange(0, _TIME_WIDTH, 2) / _TIME_WIDTH))
        self.register_buffer("time_codes", torch.cat([angles.cos(), angles.sin()], dim=1), persistent=False)
        schedule = np.stack([np.sqrt(_A), np.sqrt(1 - _A), np.append(1, -np.diff(_A / (1 - _A)))], axis=1)
        self.register_buffer("schedule", torch.from_numpy(schedule).float(), persistent=False)

    def hidden(self, entered: Tensor, times: Tensor | int) -> Tensor:
        """From x @ item_inputs, with a column of ones for the bias."""
        return functional.pad((entered + self.time(self.time_codes[times])).tanh(), (0, 1), value=1)

    def loss(self, pairs: SparseMatrix, users: Tensor, contents: Tensor, ids: Tensor, eta: float) -> Tensor:
        """y is never formed: it is linear in the hidden layer, so its square needs only the weights' Gram matrix."""
        times = torch.randint(STEPS, users.shape, device=users.device)
        signal, noise, weight = self.schedule[times].unbind(1)
        clean, outputs = pairs.rows.dense(users)[:, 1:], self.item_outputs[1:]
        noisy = torch.randn_like(clean).mul_(noise[:, None]).addcmul_(clean, signal[:, None])
        hidden = self.hidden(dropout(noisy, _DROPOUT) @ self.item_inputs[1:], times)
        summed = pairs.chosen_rows(users)
        # The two factors have equal gradients, so one is taken twice.
        gram = outputs.detach().T @ outputs
        gram = 2 * gram - gram.detach()
        error = losses.dot(hidden, hidden @ gram - 2 * summed(self.item_outputs)) + clean.sum(1)
        injection = losses.mean_square(hidden @ (outputs.T @ contents[1:]) - summed(ids))
        return (weight * error).mean() / len(outputs) + eta * injection

    @torch.no_grad()
    def generate(self, pairs: SparseMatrix, users: Tensor, k: int) -> Tensor:
        """Each user's `k` top items after the reverse steps, which follow x @ item_inputs and never form x."""
        outputs = self.item_outputs[1:]
        round_trip, found = outputs.T @ self.item_inputs[1:], users.new_empty(len(users), k)
        blocks = (pairs @ self.item_inputs).index_select(0, users).split(_BLOCK_USERS)
        for entered, best in zip(blocks, found.split(_BLOCK_USERS), strict=True):
            for t in range(STEPS - 1, 0, -1):
                new, old = _B[t] * _A[t - 1] ** 0.5 / (1 - _A[t]), (1 - _A[t - 1]) * (1 - _B[t]) ** 0.5 / (1 - _A[t])
                entered.addmm_(self.hidden(entered, t), round_trip, beta=old, alpha=new)
            best.copy_(1 + top_k(products(self.hidden(entered, 0), outputs), k))  # the last step gives D(x, 0)
        return found
