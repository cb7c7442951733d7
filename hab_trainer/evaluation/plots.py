"""The report's figures."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hab_trainer.evaluation.tables import Result, title

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_OURS, _OTHERS = "#d55e00", ("#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
# A method's name stays text, and equal figures give equal files.
_STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "hab", "axes.spines.top": False, "axes.spines.right": False}


@rc_context(_STYLE)
def accuracy_against_tokens(results: Sequence[Result]) -> bytes:
    """An SVG. Bars are each method's paired interval against the baseline, which the dashed line marks."""
    figure = Figure((8, 4.2), layout="constrained")
    axes = figure.subplots()
    baseline = next(row["accuracy"] for row in results if row["method"] == row["baseline"])
    axes.axhline(baseline, color="grey", linestyle="--", linewidth=0.8)
    for row, colour, marker in zip(results, cycle(_OTHERS), cycle("osD^vPX"), strict=False):
        colour, marker, size = (_OURS, "*", 220) if row["method"] == "hab" else (colour, marker, 45)
        if interval := row.get("accuracy_change_interval"):
            low, high = (min(max(baseline + end, 0), 1) for end in interval)
            axes.vlines(row["mean_tokens"], low, high, color=colour, linewidth=1, alpha=0.5)
        axes.scatter(
            row["mean_tokens"], row["accuracy"], size, colour, marker=marker, label=title(row["method"]), zorder=3
        )
    axes.set(xlabel="mean generated tokens", ylabel="accuracy")
    axes.set_xlim(0, 1.08 * max(row["mean_tokens"] for row in results))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(loc="outside right upper", frameon=False)
    return _svg(figure)


@rc_context(_STYLE)
def length_distributions(lengths: Mapping[str, Sequence[int]]) -> bytes:
    """An SVG with a violin for each method, and its median."""
    figure = Figure((8, 0.8 + 0.45 * len(lengths)), layout="constrained")
    axes, places = figure.subplots(), range(len(lengths), 0, -1)
    parts = axes.violinplot(list(lengths.values()), places, orientation="horizontal", widths=0.85, showmedians=True)
    for line in ("cmins", "cmaxes", "cbars"):
        parts[line].set_linewidth(0.5)
    axes.set_yticks(places, list(map(title, lengths)))
    axes.set(xlabel="generated tokens", xlim=(0, None))
    return _svg(figure)


def _svg(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
