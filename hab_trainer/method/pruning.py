"""Choose the tokens that each step keeps (section 3.3.3 of the paper)."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hab_trainer.method.trace import Ints, Mask, Trace
from hab_trainer.text.protection import Hold

PruningUnit = Literal["sentence", "word", "token"]
Floats = NDArray[np.floating]

_ROUNDING = 1e-4  # 10 * 0.7 is 6.9999999 in fp32.


def protected_tokens(trace: Trace, unit: PruningUnit) -> Mask:
    """The reply tokens that survive any budget."""
    if unit == "token":
        return np.zeros_like(trace.is_reply)
    return trace.is_reply & (trace.hold >= (Hold.WORKING if unit == "sentence" else Hold.PROTECTED))


def select_tokens(
    trace: Trace, fisher: Floats, retention: Floats, unit: PruningUnit, among: Mask | None = None
) -> Mask:
    """Which tokens stay: the prompt, protected text, and each step's best units within floor(length * retention).

    `fisher` has one score a token and `retention` one share a step. With `among`, nothing outside it is chosen.
    "word" drops whole sentences first, and thins the ones that work out a number only if the budget demands it.
    """
    budgets = np.floor(trace.per_step() * retention + _ROUNDING)
    if unit == "word" and protected_tokens(trace, "sentence").sum() <= budgets.sum():
        unit = "sentence"
    keep = protected_tokens(trace, unit)
    units, candidates = {
        "sentence": (trace.sentence, trace.is_reply & ~keep),
        "word": (trace.word, trace.hold == Hold.WORKING),
        "token": (np.arange(len(keep)), trace.is_reply),
    }[unit]
    places = np.flatnonzero(candidates if among is None else candidates & among)
    _, first, unit_of, sizes = np.unique(units[places], return_index=True, return_inverse=True, return_counts=True)
    scores = np.bincount(unit_of, fisher[places]) / sizes
    steps = trace.step[places[first]]

    chosen = _within_budgets(scores, sizes, steps, _spare_budgets(budgets, trace.per_step(keep)))
    keep[places[chosen[unit_of]]] = True
    return keep | ~trace.is_reply


def _within_budgets(scores: Floats, sizes: Ints, steps: Ints, budgets: Floats) -> Mask:
    """Each step buys its best units. What the steps have left is then pooled, and buys the best of the rest.

    Many steps are one sentence, which no retention below 1 can buy. So the pool makes most choices. It ranks a unit
    by its score, times the share of its step's units that the step's budget covers.
    """
    chosen, left = np.zeros(len(sizes), dtype=bool), budgets.copy()
    for unit in np.argsort(-scores, kind="stable"):
        if sizes[unit] <= left[steps[unit]] + _ROUNDING:
            chosen[unit] = True
            left[steps[unit]] -= sizes[unit]
    pool, covered = left.sum(), budgets[steps] / np.bincount(steps, sizes)[steps]
    for unit in np.lexsort((-scores, -scores * covered)):
        if not chosen[unit] and sizes[unit] <= pool + _ROUNDING:
            chosen[unit] = True
            pool -= sizes[unit]
    return chosen


def _spare_budgets(budgets: Floats, protected: Floats) -> Floats:
    """What each step has left for free text. Where protected text overruns a budget, all other steps share the cost."""
    spare = np.maximum(budgets - protected, 0)
    return spare * max(float(budgets.sum() - protected.sum()), 0) / max(float(spare.sum()), 1)


def lost_fisher_share(trace: Trace, fisher: Floats, lost: Mask) -> Floats:
    """Each step's share of the Fisher mass in the `lost` tokens; equal shares if there is none."""
    mass = trace.per_step(fisher * lost)
    return mass / mass.sum() if mass.sum() > 0 else np.full(len(mass), 1 / len(mass))
