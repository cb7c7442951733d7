"""The trainers and the functions on text, at a usual size and ten times that. The model is tiny, to hide nothing."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.inputs import Model, qwen_traces
from benchmarks.speed.measuring import Work, measure, report
from benchmarks.speed.training import chat, training
from hab_trainer import BudgetTrainer, RouterTrainer, is_correct, prepare_budget_dataset, prepare_router_dataset
from hab_trainer.text.cleaning import clean_trace
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.protection import hold_words
from hab_trainer.text.steps import split_words

Traces = list[tuple[str, str]]
TINY = Model("random-tiny")
_ONE_EPOCH = {"num_train_epochs": 1}


def _each(function: Callable[[str], Any], traces: Traces, batch_size: int) -> Work:
    return lambda: len([function(reply) for _, reply in traces])


def _outline(reply: str) -> Any:
    return hold_words(reply, split_words(reply))


def _grade(reply: str) -> bool:
    return is_correct(reply, "18")


def _datasets(traces: Traces, batch_size: int) -> Work:
    facts = {"correct": True, "num_tokens": 1}
    rows = [
        {"question": f"{n} {q}", "completion": r, "num_steps": n % 7 + 1, **facts} for n, (q, r) in enumerate(traces)
    ]
    return lambda: len(prepare_router_dataset(rows)) + len(prepare_budget_dataset(rows))


def _budget(traces: Traces, batch_size: int) -> Work:
    return training(BudgetTrainer, TINY, [chat(*trace) for trace in traces], _ONE_EPOCH, batch_size)


def _router(traces: Traces, batch_size: int) -> Work:
    rows = [{"prompt": question, "depth": DEPTHS[row % len(DEPTHS)]} for row, (question, _) in enumerate(traces)]
    return training(RouterTrainer, TINY, rows, _ONE_EPOCH, batch_size)


# Each with the number of rows that is its usual size.
BY_ROWS: dict[str, tuple[Callable[[Traces, int], Work], int]] = {
    "BudgetTrainer": (_budget, 32),
    "RouterTrainer": (_router, 128),
    "prepare_*_dataset": (_datasets, 5000),
    "clean_trace": (partial(_each, clean_trace), 600),
    "step splitting and protection": (partial(_each, _outline), 300),
    "is_correct": (partial(_each, _grade), 600),
}
BY_STEPS = {"BudgetTrainer": 8, "clean_trace": 600, "step splitting and protection": 300, "is_correct": 600}


def compare_sizes(data: Path) -> None:
    traces = qwen_traces(data)

    def take(count: int, joined: int = 1) -> Traces:
        rows = [traces[row % len(traces)] for row in range(count * joined)]
        return [(rows[n][0], "\n\n".join(_steps(rows[n::count]))) for n in range(count)]

    for name, (set_up, rows) in BY_ROWS.items():
        large, usual = (measure(partial(set_up, take(count)), [8]) for count in (10 * rows, rows))
        report(f"{name}, {10 * rows} / {rows} rows", large, usual)
    for name, rows in BY_STEPS.items():
        large, usual = (measure(partial(BY_ROWS[name][0], take(rows, joined)), [8]) for joined in (10, 1))
        report(f"{name}, {rows} traces of 10 times / the usual steps", large, usual)


def _steps(traces: Traces) -> list[str]:
    """Only the last keeps its answer, which ends a trace."""
    return [*(reply.rpartition("\n\n")[0] for _, reply in traces[:-1]), traces[-1][1]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.scaling", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="Holds traces/.")
    compare_sizes(parser.parse_args().data)
