"""The accuracy guard: choose the cheapest effort that holds accuracy on validation problems."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hab_trainer.data.problems import Problem
from hab_trainer.data.training_record import TrainingRecord
from hab_trainer.evaluation.bench import Bench
from hab_trainer.evaluation.methods import AT_EACH_EFFORT, METHODS
from hab_trainer.evaluation.results import Facts, summarise
from hab_trainer.evaluation.runner import graded_answers
from hab_trainer.evaluation.tables import Result, title
from hab_trainer.method.loading import as_on_main
from hab_trainer.text.baselines import PROMPT_BASELINES
from hab_trainer.text.graders import Grader

logger = logging.getLogger(__name__)

_ROUNDING = 1e-9


class Choice(NamedTuple):
    effort: str
    validation: list[dict[str, Any]]  # Of the model that has this effort as its default.
    tokens: int  # What choosing cost, beyond that model's training.


def guard(
    train: Callable[[str], Path],
    results_of: Callable[[Path], list[dict[str, Any]]],
    first_effort: str,
    router: Path,
    max_loss: float,
) -> Choice:
    """`train` gives the model with a default effort, and `results_of` validates one."""
    first_try = train(first_effort)
    validation, wasted = results_of(first_try), 0
    effort = choose_effort(validation, max_loss)
    if effort != first_effort:
        logger.info("Stage 2 again: the bare question's effort is in the weights, and must become %s.", effort)
        wasted = _training_tokens(first_try) - _training_tokens(router) + _generated_tokens(validation[1:])
        validation = results_of(train(effort))
    return Choice(effort, validation, wasted + _generated_tokens(validation))


def validate(bench: Bench, problems: Sequence[Problem], grade: Grader, baseline: str | None) -> list[dict[str, Any]]:
    """The results of the baseline, which must be an untrained one, of each effort, and of the bare question."""
    baseline = baseline if baseline in PROMPT_BASELINES else "bare"
    methods = {name: METHODS[name] for name in (baseline, *AT_EACH_EFFORT, "adapter_only")}
    answers = list(graded_answers(bench, methods, problems, grade))
    bench.release()
    return as_on_main(summarise(answers, Facts(baseline)))


def choose_effort(results: Sequence[Result], max_loss: float) -> str:
    """If none holds accuracy, the cheapest within a standard error of the best: a smaller lead is not worth tokens."""
    baseline, efforts = results[0], [row for row in results if row["method"] in AT_EACH_EFFORT]
    for row in results:
        figures = 100 * row["accuracy"], row["mean_tokens"]
        logger.info(
            "On %d validation problems, %s: %.1f%% on %.0f tokens.", row["problems"], title(row["method"]), *figures
        )
    best = max(row["accuracy"] for row in efforts)
    wanted = baseline["accuracy"] - max_loss - _ROUNDING
    any_holds = best >= wanted
    least = wanted if any_holds else best - math.sqrt(best * (1 - best) / baseline["problems"])
    chosen = min((row for row in efforts if row["accuracy"] >= least), key=lambda row: row["mean_tokens"])
    effort = str(chosen["method"]).removeprefix("effort_")
    if not any_holds:
        logger.warning("No effort held accuracy there. The default is %s effort, as none was clearly better.", effort)
    else:
        logger.info("The default is %s effort, the cheapest that held accuracy.", effort)
    return effort


def _training_tokens(stage: Path) -> int:
    return TrainingRecord.load(stage).tokens or 0


def _generated_tokens(results: list[dict[str, Any]]) -> int:
    return round(sum(row["mean_tokens"] * row["problems"] for row in results))
