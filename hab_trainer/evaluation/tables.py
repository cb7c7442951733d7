"""The figures of an evaluation as text, for the terminal, the page and the model card."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hab_trainer.text.effort import EFFORTS

Result = Mapping[str, Any]

_TITLES = {
    "bare": "bare question",
    "cot": "chain of thought",
    "concise": '"be concise"',
    "hab": "HAB",
    "adapter_only": "HAB, no router",
    "router_only": "HAB, no Stage 2",
    **{f"effort_{effort}": f"HAB, {effort} effort" for effort in EFFORTS},
    "chain_of_draft": "Chain of Draft",
    "skeleton_of_thought": "Skeleton-of-Thought",
    "sketch_of_thought": "Sketch-of-Thought",
    "tokenskip": "TokenSkip",
    "o1_pruner": "O1-Pruner",
    "shortest_correct": "shortest-correct SFT",
}


def title(method: str) -> str:
    return _TITLES.get(method) or method.replace("hab_", "HAB, ").replace("_", " ")


def _change(row: Result) -> str:
    if "accuracy_change" not in row:
        return "baseline"
    return "{:+.1f} ({:+.1f}, {:+.1f})".format(
        *(100 * x for x in (row["accuracy_change"], *row["accuracy_change_interval"]))
    )


def _ratio(row: Result) -> str:
    return (
        "{:.0%} ({:.0%}, {:.0%})".format(row["token_ratio"], *row["token_ratio_interval"])
        if "token_ratio" in row
        else ""
    )


def _spread(part: str) -> Callable[[Result], str]:
    return lambda row: "" if row[f"mean_{part}"] is None else f"{row[f'mean_{part}']:.1f} / {row[f'p95_{part}']:.0f}"


COLUMNS: dict[str, Callable[[Result], str]] = {
    "accuracy": lambda row: f"{row['accuracy']:.1%}",
    "change": _change,
    "tokens": _spread("tokens"),
    "of baseline": _ratio,
    "thinking": _spread("thinking_tokens"),
    "answer": _spread("answer_tokens"),
    "seconds": lambda row: "" if row["mean_seconds"] is None else f"{row['mean_seconds']:.3g}",
    "cut off": lambda row: f"{row['cut_off']:.1%}",
}
BRIEF = ("accuracy", "change", "tokens", "of baseline", "cut off")
LEGEND = "Changes are in points, and brackets hold paired 95% intervals. Tokens are the mean / the 95th percentile."


def table(
    results: Sequence[Result], columns: Sequence[str] = tuple(COLUMNS), kind: str = "test"
) -> list[dict[str, str]]:
    """One row a method, by column heading."""
    count = f"{results[0]['problems']} {kind} problem{'s' * (results[0]['problems'] != 1)}"
    return [{count: title(row["method"])} | {name: COLUMNS[name](row) for name in columns} for row in results]


def part_of(results: Sequence[Result], grouping: str) -> dict[str, list[Result]]:
    """The results for each group of problems. `grouping` is "by_depth" or "by_difficulty"."""
    return {
        group: [{"method": row["method"], **row[grouping][group]} for row in results] for group in results[0][grouping]
    }


def conclusion(row: Result) -> str:
    """A method's verdict against the baseline, with its payback if that is known."""
    requests = row["payback_requests"]
    payback = (
        f" In tokens, training pays for itself after about {float(f'{requests:.2g}'):,.0f} requests."
        if requests
        else ""
    )
    return f"{title(row['method'])} against {title(row['baseline'])}: {row['verdict']}{payback}"
