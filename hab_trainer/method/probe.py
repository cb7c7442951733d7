"""The Pareto probe (Eq. 7): prune a little harder, and see what it costs."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hab_trainer.method.batch import Batch, Pruned
from hab_trainer.method.forward import Prediction
from hab_trainer.method.losses import pareto_slope, quality_loss
from hab_trainer.method.pruning import lost_fisher_share
from hab_trainer.method.trace import Example, Ints


class Probe(NamedTuple):
    slope: Tensor  # (batch,), zero where `measured` is false.
    measured: Tensor  # (batch,): whether the tighter pruning dropped anything.
    step_shares: Tensor  # (batch, steps): each step's share of the Fisher mass that it dropped.


@torch.no_grad()
def probe_slope(
    predict: Callable[[Sequence[Example]], Prediction],
    batch: Batch,
    pruned: Pruned,
    nll: Sequence[Tensor],
    tighter: Pruned,
    reduction: Literal["mean", "sum"],
    literal_delta: float | None = None,
    always_predict: bool = False,
) -> Probe:
    """Compare `pruned`, whose targets cost `nll`, with `tighter`.

    Both are judged on the targets that they share, for each unit of retention really lost. With `literal_delta` each
    is judged on its own targets and the difference is divided by that, as printed.
    `always_predict` runs a pass even if nothing differs, which keeps the ranks of ZeRO-3 in step.
    """
    lost = [keep & ~tight for keep, tight in zip(pruned.keep, tighter.keep, strict=True)]
    retention_lost = batch.count(lost) / batch.lengths.sum(1)
    before, after = list(nll), list(nll)
    if rows := [row for row, tokens in enumerate(lost) if tokens.any()] or [0] * always_predict:
        for row, tighter_nll in zip(rows, predict([tighter.examples[row] for row in rows]).nll, strict=True):
            after[row] = tighter_nll
            if literal_delta is None:
                ours, theirs = _shared_targets(pruned.examples[row], tighter.examples[row])
                before[row], after[row] = before[row][ours], after[row][theirs]
    measured = retention_lost > 0
    divisor = retention_lost if literal_delta is None else measured * literal_delta
    quality, tighter_quality = (quality_loss(losses, reduction).to(batch.device) for losses in (before, after))
    slope = pareto_slope(quality, tighter_quality, divisor)
    shares = [lost_fisher_share(*row) for row in zip(batch.traces, batch.fisher, lost, strict=True)]
    return Probe(slope, measured, batch.per_step(shares))


def _shared_targets(first: Example, second: Example) -> tuple[Ints, Ints]:
    # Mending a cut can respell a token, so the place alone does not identify a target.
    names = [example.origins << 32 | example.targets for example in (first, second)]
    return np.intersect1d(names[0], names[1], return_indices=True)[1:]
