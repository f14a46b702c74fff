"""Losses as plain functions of batches of vectors."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from recbole_mm.blocks.repeats import distinct

MIN_TEMPERATURE = 0.02
_LOGITS_A_BLOCK = 2**20  # on a CPU, few enough to stay in its cache
_ROW_MULTIPLE = 16  # other numbers of rows slow the products down


def dot(left: Tensor, right: Tensor) -> Tensor:
    """The inner product of each row of `left` with the same row of `right`.

    Args:
        left: Embeddings, of shape (batch, width).
        right: Embeddings of the same shape.

    Returns:
        One number for each row.
    """
    return (left * right).sum(-1)


def unit(rows: Tensor) -> Tensor:
    """Scale each row to unit length.

    This equals `functional.normalize`, whose backward pass reads the rows four times as often.

    Args:
        rows: Embeddings along the last dimension.

    Returns:
        The scaled rows. A row of zeros stays zero.
    """
    return _Unit.apply(rows)


class _Unit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        scale = rows.norm(dim=-1, keepdim=True).clamp_(min=1e-12).reciprocal_()
        scaled = rows * scale
        ctx.save_for_backward(scaled, scale)
        return scaled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        scaled, scale = ctx.saved_tensors
        result = gradient * scaled
        return torch.addcmul(gradient, scaled, result.sum(-1, keepdim=True), value=-1, out=result).mul_(scale)


def bpr(
    users: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    base: float = math.e,
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """The Bayesian personalised ranking (BPR) loss, `-log sigmoid(s(u, i) - s(u, j))`, where s is the inner product.

    Args:
        users: The embeddings of the batch's users, of shape (batch, width).
        positives: For each user, the embedding of an item i that they interacted with.
        negatives: For each user, the embedding of a sampled item j.
        base: The base of the logarithm.
        reduction: Whether to take the mean or the sum over the batch.

    Returns:
        The loss, as a scalar.
    """
    terms = functional.logsigmoid(dot(users, positives - negatives))
    return (terms.mean() if reduction == "mean" else terms.sum()) / -math.log(base)


class _SquareSum(torch.autograd.Function):
    """One pass each way, where `square().sum()` and `norm()` take three or four."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        return torch.linalg.vector_norm(rows.float(), dim=-1).square().sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * gradient)


def squared_norm(*batches: Tensor) -> Tensor:
    """The usual L2 penalty: half the sum of all squared entries, divided by the batch size.

    Args:
        *batches: The embeddings to penalise. The batch size is the length of the first.

    Returns:
        The penalty, as a scalar.
    """
    return torch.stack([_SquareSum.apply(batch) for batch in batches]).sum() / (2 * len(batches[0]))


def frobenius_norm(*batches: Tensor) -> Tensor:
    """A penalty that adds up the tensors' Frobenius norms, not squared, and divides by the batch size.

    Args:
        *batches: The embeddings to penalise. The batch size is the length of the first.

    Returns:
        The penalty, as a scalar.
    """
    return torch.stack([_SquareSum.apply(batch) for batch in batches]).clamp(min=1e-24).sqrt().sum() / len(batches[0])


def mean_square(*batches: Tensor) -> Tensor:
    """A penalty that adds up each tensor's mean squared entry.

    Args:
        *batches: The embeddings to penalise.

    Returns:
        The penalty, as a scalar.
    """
    return torch.stack([_SquareSum.apply(batch) / batch.numel() for batch in batches]).sum()


def info_nce(
    left: Tensor,
    right: Tensor,
    temperature: float,
    *,
    cosine: bool = True,
    ids: tuple[Tensor, Tensor] | None = None,
    counts: Tensor | None = None,
) -> Tensor:
    """The InfoNCE loss: the cross-entropy of picking each left row's partner among all right rows.

    Args:
        left: Embeddings, of shape (batch, width).
        right: Their partners, row by row. The other rows are the negatives.
        temperature: The number by which similarities are divided.
        cosine: Whether similarities are cosines. Otherwise they are inner products.
        ids: The id of each left row and of each right row. Rows with the same id must be equal, and are computed only
            once. The loss stays the same.
        counts: How often each pair occurs, if you have removed the repeats yourself. Give this or `ids`, not both.

    Returns:
        The mean loss over the batch, as a scalar.
    """
    if cosine:
        left, right = unit(left), unit(right)
    left, counts = left / temperature, torch.ones_like(left[:, 0]) if counts is None else counts
    weights = counts / counts.sum()
    matching = (weights * dot(left, right)).sum()
    if ids:
        rows, columns = map(distinct, ids)
        left, right = left.index_select(0, rows.first), right.index_select(0, columns.first)
        weights, counts = rows.counts / len(weights), columns.counts
    return log_partition(left, right, weights, counts, bounded=cosine and temperature >= MIN_TEMPERATURE) - matching


def log_partition(
    left: Tensor,
    right: Tensor,
    weights: Tensor,
    counts: Tensor | None = None,
    *,
    bounded: bool = False,
    excluded: Tensor | None = None,
) -> Tensor:
    """The denominator of a softmax loss, `weights @ logsumexp(left @ right.T, dim=1)`, without holding that matrix.

    Args:
        left: The queries, already divided by the temperature.
        right: The candidates, such as the negatives of a sampled softmax.
        weights: A weight for each query.
        counts: How often each candidate occurs. The default is once.
        bounded: True promises that no logit is large enough to overflow, which saves a pass over them.
        excluded: For each query, the number of one candidate to leave out, such as the query itself.

    Returns:
        The weighted sum, as a scalar.
    """
    counts = torch.ones_like(right[:, 0]) if counts is None else counts
    return _LogPartition.apply(left.float(), right.float(), weights.float(), counts.float(), bounded, excluded)


class _LogPartition(torch.autograd.Function):
    """The result is one number, so both gradients are taken while each block of logits is at hand."""

    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, weights: Tensor, counts: Tensor, bounded: bool, excluded: Tensor | None
    ) -> Tensor:
        n_right, spare = len(right), -len(right) % _ROW_MULTIPLE
        right, counts = torch.cat([right, right[:1].expand(spare, -1)]), functional.pad(counts, (0, spare))
        size = max(_LOGITS_A_BLOCK * (1 if left.is_cpu else 128) // len(right), 32)
        total, for_left, for_right = left.new_zeros(()), [], torch.zeros_like(right)
        # In base 2, where the exponential is faster.
        counted, columns = right * counts[:, None], right.T.contiguous() / math.log(2)
        with torch.autocast(left.device.type, enabled=False):
            for block in (slice(start, start + size) for start in range(0, max(len(left), 1), size)):
                rows, row_weights = left[block], weights[block]
                logits = rows @ columns
                if excluded is not None:
                    logits.scatter_(1, excluded[block, None], -torch.inf)
                if not bounded:
                    peak = logits.amax(1)
                    logits.sub_(peak[:, None])
                    total += row_weights @ peak * math.log(2)
                exponentials = logits.exp2_()
                sums = exponentials @ counts
                total += row_weights @ sums.log()
                scale = (row_weights / sums)[:, None]
                for_left.append(scale * (exponentials @ counted))
                for_right.addmm_(exponentials.T, scale * rows)
        ctx.save_for_backward(torch.cat(for_left), (for_right * counts[:, None])[:n_right])
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None, None]:
        for_left, for_right = ctx.saved_tensors
        return gradient * for_left, gradient * for_right, None, None, None, None


def two_way_contrast(
    left: Tensor, right: Tensor, temperature: Tensor, kept: Tensor, *, with_positive: bool = True
) -> Tensor:
    """The InfoNCE loss from left to right, plus that from right to left.

    Args:
        left: Embeddings of unit length, of shape (batch, width).
        right: Their partners, also of unit length.
        temperature: A scalar tensor, which may be learned. Values below 0.02 count as 0.02.
        kept: A mask of the rows that take part.
        with_positive: Whether a row's partner is in the softmax's denominator.

    Returns:
        The mean loss over the kept rows, as a scalar.
    """
    # Bounded logits cannot overflow, so one exponential serves both directions.
    scaled, kept = left.float() / temperature.clamp(min=MIN_TEMPERATURE), kept.float()
    with torch.autocast(left.device.type, enabled=False):
        logits = scaled @ right.T.float()
        exponentials = (logits if with_positive else logits.fill_diagonal_(-torch.inf)).exp_()
        sums = torch.stack([exponentials @ kept, kept @ exponentials]).clamp(min=1e-30)
        return kept @ (sums.log().sum(0) - 2 * dot(scaled, right)) / kept.sum().clamp(min=1)
