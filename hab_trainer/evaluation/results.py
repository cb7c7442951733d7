"""From graded answers to one row of figures a method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from hab_trainer.errors import InputError
from hab_trainer.evaluation.statistics import accuracy_change, payback, token_ratio, verdict
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.effort import EFFORTS

# The base model solves such a problem in every sample, in some, or in none.
DIFFICULTIES = ("easy", "uncertain", "hard")
ADAPTER_METHODS = (
    "hab",
    "hab_routed",
    "adapter_only",
    *(f"hab_{depth}" for depth in DEPTHS),
    *(f"effort_{effort}" for effort in EFFORTS),
)

Answer = Mapping[str, Any]
Problems = Sequence[Sequence[Answer]]  # For each problem, its answers: one a sample.


@dataclass(frozen=True)
class Facts:
    """What an evaluation knows beside its answers."""

    baseline: str = "bare"
    model: str = ""
    max_new_tokens: int | None = None
    temperature: float = 0.0
    depth_scheme: str | None = None
    removed_problems: int | None = None  # Those that were trained on. None if the training problems are unknown.
    training_tokens: int | None = None
    own_grader: bool = False
    effort: str | None = None
    router_is_off: bool = False
    validation: list[dict[str, Any]] = field(default_factory=list)  # The results that the effort was chosen by.
    pruned_traces: list[dict[str, Any]] = field(default_factory=list)


def check_names(names: Sequence[str], baseline: str | None) -> str:
    """Returns the method that the others are compared with."""
    if not names:
        raise InputError("`methods` is empty. Name at least one.")
    if baseline and baseline not in names:
        raise InputError(f"The baseline {baseline!r} is not among the methods: {', '.join(names)}.")
    return baseline or ("bare" if "bare" in names else names[0])


def by_problem(answers: Sequence[Answer]) -> dict[str, Problems]:
    """Each method's answers. Every pass of every method lists the same problems in the same order."""
    passes: dict[str, dict[int, list[Answer]]] = {}
    for answer in answers:
        passes.setdefault(answer["method"], {}).setdefault(answer.get("sample", 0), []).append(answer)
    return {method: list(zip(*own.values(), strict=True)) for method, own in passes.items()}


def routed_depths(methods: Mapping[str, Problems]) -> list[str | None]:
    """The router's choice for each problem, if a method asked it."""
    asked = ([first["depth"] for first, *_ in methods.get(name, ())] for name in ("hab", "hab_routed", "router_only"))
    return next(filter(any, asked), [])


def summarise(answers: Sequence[Answer], facts: Facts) -> list[dict[str, Any]]:
    methods = by_problem(answers)
    difficulties = [_difficulty(first.get("solve_rate")) for first, *_ in methods[facts.baseline]]
    groupings = {
        "by_depth": _places(routed_depths(methods), DEPTHS),
        "by_difficulty": _places(difficulties, DIFFICULTIES),
    }

    def figures(method: str, chosen: Sequence[int], training_tokens: int | None = None) -> dict[str, Any]:
        ours, theirs = ([methods[name][place] for place in chosen] for name in (method, facts.baseline))
        return _figures(ours) | ({} if method == facts.baseline else _comparison(ours, theirs, training_tokens))

    return [
        {
            "method": method,
            "baseline": facts.baseline,
            **figures(method, range(len(problems)), facts.training_tokens if method in ADAPTER_METHODS else None),
            **{
                grouping: {group: figures(method, chosen) for group, chosen in places.items()}
                for grouping, places in groupings.items()
            },
        }
        for method, problems in methods.items()
    ]


def per_problem(problems: Problems, name: str) -> list[float]:
    return [fmean(answer[name] for answer in samples) for samples in problems]


def _places(labels: Sequence[str | None], groups: Sequence[str]) -> dict[str, list[int]]:
    return {group: [place for place, own in enumerate(labels) if own == group] for group in groups if group in labels}


def _difficulty(solve_rate: float | None) -> str | None:
    return None if solve_rate is None else DIFFICULTIES[(solve_rate < 1) + (solve_rate == 0)]


def _figures(problems: Problems) -> dict[str, Any]:
    answers = [answer for samples in problems for answer in samples]
    figures: dict[str, Any] = {"problems": len(problems), "accuracy": fmean(answer["correct"] for answer in answers)}
    for part in ("num_tokens", "thinking_tokens", "answer_tokens", "seconds"):
        values, name = [answer.get(part) for answer in answers], part.removeprefix("num_")
        known = [value for value in values if value is not None] if None not in values else []
        figures[f"mean_{name}"] = fmean(known) if known else None
        if part != "seconds":
            figures[f"p95_{name}"] = float(np.percentile(known, 95)) if known else None
    return figures | {"cut_off": fmean(not answer["finished"] for answer in answers)}


def _comparison(ours: Problems, theirs: Problems, training_tokens: int | None) -> dict[str, Any]:
    change = accuracy_change(per_problem(ours, "correct"), per_problem(theirs, "correct"))
    tokens, their_tokens = per_problem(ours, "num_tokens"), per_problem(theirs, "num_tokens")
    ratio = token_ratio(tokens, their_tokens)
    # Shorter answers that are worse pay for nothing.
    is_gain = ratio.high < 1 and change.high >= 0
    return {
        "accuracy_change": change.value,
        "accuracy_change_interval": [change.low, change.high],
        "token_ratio": ratio.value,
        "token_ratio_interval": [ratio.low, ratio.high],
        "verdict": verdict(change, ratio, len(ours)),
        "payback_requests": payback(training_tokens, fmean(their_tokens) - fmean(tokens)) if is_gain else None,
    }
