"""The paper's losses as functions on tensors. Each returns one value an example.

Per-step tensors are (batch, steps), padded, and `mask` marks the real steps.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional


def depth_loss(logits: Tensor, depths: Tensor, class_weights: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Class-weighted cross-entropy over the three depths (Eq. 1). `logits` is (batch, 3)."""
    return class_weights[depths] * functional.cross_entropy(
        logits, depths, reduction="none", label_smoothing=label_smoothing
    )


def balancing_weights(counts: Tensor) -> Tensor:
    """Class weights under which each class that occurs counts equally, and the mean example counts 1."""
    present = counts > 0
    return torch.where(present, counts.sum() / (present.sum() * counts), 1.0)


def ordered_pairs(perplexity: Tensor, mask: Tensor) -> Tensor:
    """(batch, steps, steps): whether step j is harder than step k. Ties give no pair."""
    return (perplexity[:, :, None] > perplexity[:, None, :]) & mask[:, :, None] & mask[:, None, :]


def pair_weights(perplexity: Tensor, pairs: Tensor, epsilon: float) -> Tensor:
    """softmax(1 / (|PPL_j - PPL_k| + epsilon)) over each example's pairs (Eq. 3)."""
    closeness = 1 / (_differences(perplexity).abs() + epsilon)
    logits = closeness.masked_fill(~pairs, torch.finfo(closeness.dtype).min)
    return logits.flatten(1).softmax(1).view_as(pairs) * pairs


def ranking_loss(difficulty: Tensor, perplexity: Tensor, mask: Tensor, margin: float, epsilon: float) -> Tensor:
    """The weighted sum of max(0, margin - (d_hard - d_easy)) (Eq. 4). Zero for a trace of one step."""
    weights = pair_weights(perplexity, ordered_pairs(perplexity, mask), epsilon)
    return (weights * (margin - _differences(difficulty)).relu()).sum((1, 2))


def ranking_hits(difficulty: Tensor, perplexity: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """How many pairs `difficulty` orders as perplexity does, a tie counting half, and how many pairs there are."""
    pairs = ordered_pairs(perplexity, mask)
    return ((_differences(difficulty).sign() + 1) / 2 * pairs).sum((1, 2)), pairs.sum((1, 2))


def quality_loss(token_losses: Sequence[Tensor], reduction: Literal["mean", "sum"]) -> Tensor:
    """The language-modelling loss of each pruned example (Eq. 6), for each target token or summed as printed."""
    return torch.stack([losses.sum() / (max(len(losses), 1) if reduction == "mean" else 1) for losses in token_losses])


def efficiency_loss(retention: Tensor, mask: Tensor) -> Tensor:
    """The mean retention over steps (Eq. 6)."""
    return (retention * mask).sum(1) / mask.sum(1)


def at_effort(retention: Tensor, restored: Tensor) -> Tensor:
    """Give each example back the share `restored` of its pruned text. Only those with none train the allocator."""
    share = restored[:, None]
    return torch.where(share == 0, retention, (retention + share * (1 - retention)).detach())


def pareto_slope(quality: Tensor, tighter_quality: Tensor, retention_lost: Tensor) -> Tensor:
    """The quality lost for each unit of retention given up (Eq. 7). Zero where none was given up."""
    return torch.where(retention_lost > 0, (tighter_quality - quality) / retention_lost, 0.0).detach()


def efficiency_weight(slope: Tensor, sharpness: float, bias: float) -> Tensor:
    """How much to care about brevity: sigmoid(bias - sharpness * slope) (Eq. 8)."""
    return torch.sigmoid(bias - sharpness * slope)


def straight_through(quality: Tensor, retention: Tensor, slope: Tensor, step_shares: Tensor) -> Tensor:
    """`quality` unchanged, but with the gradient -slope * share for each step's retention. Top-k passes none."""
    return quality - slope * (step_shares * (retention - retention.detach())).sum(1)


def pareto_loss(quality: Tensor, efficiency: Tensor, efficiency_weight: Tensor) -> Tensor:
    """(1 - alpha) * quality + alpha * efficiency (Eq. 9)."""
    return (1 - efficiency_weight) * quality + efficiency_weight * efficiency


def _differences(values: Tensor) -> Tensor:
    return values[:, :, None] - values[:, None, :]
