"""Depth buckets: which step counts are short, medium and long."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Self

from hab_trainer.errors import InputError

DEPTHS = ("short", "medium", "long")
_PRESETS = {"gsm8k": (1, 2), "math": (2, 4)}


@dataclass(frozen=True)
class DepthScheme:
    """Up to `short_max` steps is short, up to `medium_max` is medium, and more is long."""

    short_max: int = 2
    medium_max: int = 4

    def __post_init__(self) -> None:
        if not 1 <= self.short_max < self.medium_max:
            raise InputError(f"A depth scheme needs 1 <= short_max < medium_max, got {self}.")

    def __str__(self) -> str:
        return f"{self.short_max},{self.medium_max}"

    @classmethod
    def parse(cls, scheme: str | Self) -> Self:
        """One of the paper's presets, "gsm8k" or "math", or two thresholds such as "2,4"."""
        if scheme in _PRESETS:
            return cls(*_PRESETS[str(scheme)])
        short_max, _, medium_max = str(scheme).replace(" ", "").partition(",")
        if not (short_max.isdecimal() and medium_max.isdecimal()):
            raise InputError(f'Unknown depth scheme {scheme!r}. Use "gsm8k", "math" or two thresholds such as "2,4".')
        return cls(int(short_max), int(medium_max))

    @classmethod
    def balanced(cls, step_counts: Iterable[int]) -> Self:
        """The thresholds that share these step counts most evenly among the three depths."""
        counts = Counter(step_counts)
        values = sorted(counts)
        if len(values) < 2:
            only = max(values, default=1)
            return cls(only, only + 1)
        up_to = dict(zip(values, accumulate(counts[value] for value in values), strict=True))

        def imbalance(thresholds: tuple[int, int]) -> int:
            short, not_long = (up_to[threshold] for threshold in thresholds)
            return short**2 + (not_long - short) ** 2 + (counts.total() - not_long) ** 2

        return cls(*min(combinations(values, 2), key=imbalance))

    def depth(self, num_steps: int) -> str:
        """The depth that a solution of `num_steps` steps has."""
        return DEPTHS[(num_steps > self.short_max) + (num_steps > self.medium_max)]

    def instruction(self, depth: str) -> str:
        """The prompt text that asks for a solution of this depth."""
        if depth not in DEPTHS:
            raise InputError(f"Unknown depth {depth!r}. Use one of {', '.join(DEPTHS)}.")
        steps = {
            "short": _step_range(1, self.short_max),
            "medium": _step_range(self.short_max + 1, self.medium_max),
            "long": f"{self.medium_max + 1} or more steps",
        }[depth]
        return f"Let's solve the problem step-by-step with {steps}."


def _step_range(fewest: int, most: int) -> str:
    if fewest < most:
        return f"{fewest} to {most} steps"
    return "1 step" if most == 1 else f"{most} steps"
