"""Fits the ranker on the validation events, which none of its signals has seen."""

import numpy as np
import torch
from scipy import sparse

from recbole_mm.blocks.reranking import SIGNAL_COUNT, Ranker, Reranked

_MOST_USERS = 12_000
_CANDIDATES_A_STEP = 20_000
_PASSES, _LEAST_BATCHES, _MOST_STEPS = 30, 5, 800
_LEAST_SPREAD = 0.2  # a signal that hardly varies now, such as the length of histories, has moved by the test
_RECENT_DAYS = 7
_RATE, _WEIGHT_DECAY = 0.01, 1.0


def untrained(width: int) -> Ranker:
    """It keeps the order of the first scores."""
    return Ranker(*(np.zeros(shape, np.float32) for shape in (SIGNAL_COUNT, (SIGNAL_COUNT, width), width, width)))


def updated(scorer: Reranked, later: sparse.csr_matrix, seed: int) -> Ranker:
    """The scorer's ranker, moved towards one for events that came after all that it knows.

    Those are few, so they weigh only as their users do beside the users of the week before.
    """
    starts, _, days = scorer.timeline
    last_days = days[starts[1:][np.diff(starts) > 0] - 1]
    new, recent = np.count_nonzero(later.getnnz(axis=1)), np.count_nonzero(last_days > days.max() - _RECENT_DAYS)
    share = float(new / (new + recent))
    pairs = zip(scorer.ranker, fitted(scorer, later, seed, goes_on=True), strict=True)
    return Ranker(*(before + share * (after - before) for before, after in pairs))


def fitted(scorer: Reranked, held_out: sparse.csr_matrix, seed: int, *, goes_on: bool = False) -> Ranker:
    """It lowers the loss of a softmax over each user's candidates. With `goes_on`, it starts from the scorer's own."""
    signals, targets = _examples(scorer, held_out)
    if not len(signals):
        return scorer.ranker
    mean, spread = signals.mean((0, 1)), signals.std((0, 1)).clamp(min=_LEAST_SPREAD)
    first = signals[..., 0].clone()
    signals.sub_(mean).div_(spread)

    random, width = torch.Generator().manual_seed(seed), len(scorer.ranker.bias)
    linear, hidden, bias, output = map(torch.from_numpy, untrained(width))
    hidden.normal_(std=0.1, generator=random)
    if goes_on:
        linear, hidden, bias, output = map(torch.tensor, scorer.ranker)
        linear, hidden, bias = linear * spread, hidden * spread[:, None], bias + mean @ hidden
    ranker = Ranker(*(weights.requires_grad_() for weights in (linear, hidden, bias, output)))
    groups: list[dict] = [{"params": [linear], "weight_decay": 0}, {"params": [hidden, bias, output]}]
    optimizer = torch.optim.AdamW(groups, _RATE, weight_decay=_WEIGHT_DECAY)
    batch_size = max(min(_CANDIDATES_A_STEP // signals.shape[1], len(signals) // _LEAST_BATCHES), 1)
    steps = min(_PASSES * len(signals) // batch_size, _MOST_STEPS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        rows = torch.randint(len(signals), (batch_size,), generator=random)
        batch = signals[rows]
        scores = ranker.scores(batch) - batch[..., 0] + first[rows]  # the first score keeps its own scale
        optimizer.zero_grad()
        (-(targets[rows] * scores.log_softmax(1)).sum(1).mean()).backward()
        optimizer.step()
        schedule.step()
    for_raw_signals = linear / spread, hidden / spread[:, None], bias - (mean / spread) @ hidden, output
    return Ranker(*(weights.detach().numpy() for weights in for_raw_signals))


def _examples(scorer: Reranked, held_out: sparse.csr_matrix) -> tuple[torch.Tensor, torch.Tensor]:
    """The candidates' signals, for the users who have a held-out item among them, and the weights of those items."""
    counts = held_out.getnnz(axis=1)
    users, signals, targets = np.flatnonzero(counts * np.diff(scorer.timeline.starts)), [], []
    users = users[:: len(users) // _MOST_USERS + 1]
    for rows in np.array_split(users, len(users) // 256 + 1):
        _, chosen, of_chosen = scorer.candidates(rows)
        hits = np.take_along_axis(held_out[rows].toarray(), chosen, axis=1) / np.sqrt(counts[rows, None])
        signals.append(of_chosen[hits.any(axis=1)])
        targets.append(hits[hits.any(axis=1)])
    return torch.from_numpy(np.concatenate(signals)), torch.from_numpy(np.concatenate(targets)).float()
