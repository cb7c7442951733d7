"""Intervals for two methods that answered the same problems, and what they mean in words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MARGIN = 0.03  # The loss of accuracy that "no loss" rules out.
_Z = 1.959964
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


def accuracy_change(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """The mean paired difference. Each entry is one problem's share of correct answers.

    The interval is Bonett and Price's: one gain and one loss are added first. Without them, ten problems on which
    two methods agree would prove the methods equal.
    """
    differences = np.subtract(ours, theirs)
    padded = np.append(differences, (1, -1))
    centre, reach = float(padded.mean()), _Z * float(padded.std()) / math.sqrt(len(padded))
    return Estimate(float(differences.mean()), max(centre - reach, -1), min(centre + reach, 1))


def token_ratio(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Our tokens over theirs, with a percentile bootstrap over the problems."""
    pairs, random = np.array([ours, theirs]), np.random.default_rng(0)
    draws = (pairs[:, random.integers(len(ours), size=len(ours))].sum(1) for _ in range(_RESAMPLES))
    low, high = np.quantile([mine / other for mine, other in draws], (0.025, 0.975))
    return Estimate(sum(ours) / sum(theirs), float(low), float(high))


def verdict(change: Estimate, ratio: Estimate, problems: int) -> str:
    """Two sentences: one on the tokens, and one on the accuracy."""
    return f"{_on_tokens(ratio)} {_on_accuracy(change, problems)}"


def payback(training_tokens: int | None, tokens_saved: float) -> int | None:
    """After how many requests the saved tokens make up for the training. None if they never do, or it is unknown."""
    return math.ceil(training_tokens / tokens_saved) if training_tokens and tokens_saved > 0 else None


def _on_tokens(ratio: Estimate) -> str:
    if ratio.high < 1:
        return f"It uses {1 - ratio.value:.0%} fewer tokens."
    if ratio.low > 1:
        return f"It uses {ratio.value - 1:.0%} more tokens."
    return "It does not clearly change the number of tokens."


def _on_accuracy(change: Estimate, problems: int) -> str:
    margin = f"{MARGIN * 100:.0f} points"
    if change.low > 0:
        return f"Accuracy rose, by {change.value * 100:.1f} points."
    if change.high < 0:
        return f"Accuracy fell, by {-change.value * 100:.1f} points."
    if change.low > -MARGIN:
        return f"No loss of accuracy: a fall of {margin} or more is ruled out."
    # The interval narrows with the root of the count, until it clears the margin above it or zero below it.
    gap, aim = max((change.value + MARGIN, f"rule out a fall of {margin}"), (-change.value, "show that it fell"))
    needed = max(problems * ((change.high - change.low) / 2 / gap) ** 2, problems * 1.1 + 1)
    return f"Accuracy may have fallen: at this rate it takes about {float(f'{needed:.2g}'):,.0f} problems to {aim}."
