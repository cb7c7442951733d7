"""The accuracy guard: choose the cheapest effort that holds accuracy on validation problems, and whether to route."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hab_trainer.data.problems import Problem
from hab_trainer.data.training_record import TrainingRecord
from hab_trainer.evaluation.bench import Bench, Method
from hab_trainer.evaluation.methods import METHODS, at_each_effort
from hab_trainer.evaluation.results import Facts, summarise
from hab_trainer.evaluation.runner import graded_answers
from hab_trainer.evaluation.tables import Result, title
from hab_trainer.method.loading import as_on_main
from hab_trainer.text.baselines import PROMPT_BASELINES
from hab_trainer.text.graders import Grader

logger = logging.getLogger(__name__)

_ROUNDING = 1e-9
# What a token that is read costs, in written tokens. On a CPU it is nearer 1, and for a lone request to a GPU nearer 0.
_READING_PRICE = 0.25
_CLEAR_SAVING = 0.05


class Choice(NamedTuple):
    effort: str
    routes: bool
    validation: list[dict[str, Any]]  # Of the model that has this effort as its default.
    tokens: int  # What choosing cost, beyond that model's training.


def guard(
    train: Callable[[str], Path],
    results_of: Callable[[Path, Mapping[str, Method]], list[dict[str, Any]]],
    first_effort: str,
    router: Path,
    max_loss: float,
    keep_router: bool,
    router_reads: float,
) -> Choice:
    """`train` gives the model with a default effort, and `results_of` validates one.

    `router_reads` is the mean length of the router's prompts, in tokens.
    """
    model, efforts = train(first_effort), at_each_effort(with_router=keep_router)
    validation, wasted = results_of(model, efforts), 0
    effort = choose_effort(validation, max_loss)
    if effort != first_effort:
        logger.info("Stage 2 again: the bare question's effort is in the weights, and must become %s.", effort)
        wasted = _training_tokens(model) - _training_tokens(router) + _generated_tokens(validation[1:])
        model = train(effort)
        validation = results_of(model, efforts)
    chosen = next(row for row in validation if row["method"] == f"effort_{effort}")
    other = "adapter_only" if keep_router else "hab_routed"
    baseline, switched = results_of(model, {other: METHODS[other]})
    routes = keep_router or router_helps(baseline, chosen, switched, max_loss, router_reads)
    logger.info("The router %s.", "stays on" if routes else "did not help, and is turned off")
    validation.append(switched)
    return Choice(effort, routes, validation, wasted + _generated_tokens(validation))


def validate(
    bench: Bench, methods: Mapping[str, Method], problems: Sequence[Problem], grade: Grader, baseline: str | None
) -> list[dict[str, Any]]:
    """The results of the baseline, which must be an untrained one, and then of the methods."""
    baseline = baseline if baseline in PROMPT_BASELINES else "bare"
    answers = list(graded_answers(bench, {baseline: METHODS[baseline], **methods}, problems, grade))
    bench.release()
    results = as_on_main(summarise(answers, Facts(baseline)))
    for row in results:
        figures = 100 * row["accuracy"], row["mean_tokens"]
        logger.info(
            "On %d validation problems, %s: %.1f%% on %.0f tokens.", row["problems"], title(row["method"]), *figures
        )
    return results


def choose_effort(results: Sequence[Result], max_loss: float) -> str:
    """If none holds accuracy, the cheapest within a standard error of the best: a smaller lead is not worth tokens."""
    baseline, *efforts = results
    best = max(row["accuracy"] for row in efforts)
    wanted = _accuracy_to_hold(baseline, max_loss)
    any_holds = best >= wanted
    least = wanted if any_holds else best - _standard_error(best, baseline)
    chosen = min((row for row in efforts if row["accuracy"] >= least), key=lambda row: row["mean_tokens"])
    effort = str(chosen["method"]).removeprefix("effort_")
    if not any_holds:
        logger.warning("No effort held accuracy there. The default is %s effort, as none was clearly better.", effort)
    else:
        logger.info("The default is %s effort, the cheapest that held accuracy.", effort)
    return effort


def router_helps(baseline: Result, unrouted: Result, with_router: Result, max_loss: float, reads: float) -> bool:
    """Whether it comes clearly closer to holding accuracy, or as close at a clearly lower cost, its own included."""
    wanted = _accuracy_to_hold(baseline, max_loss)
    with_it, without = (min(row["accuracy"], wanted) for row in (with_router, unrouted))
    is_cheaper = with_router["mean_tokens"] + _READING_PRICE * reads < (1 - _CLEAR_SAVING) * unrouted["mean_tokens"]
    return bool(with_it > without + _standard_error(without, baseline) or (with_it >= without and is_cheaper))


def _accuracy_to_hold(baseline: Result, max_loss: float) -> float:
    return float(baseline["accuracy"] - max_loss - _ROUNDING)


def _standard_error(accuracy: float, baseline: Result) -> float:
    return math.sqrt(max(accuracy * (1 - accuracy), 0) / baseline["problems"])


def _training_tokens(stage: Path) -> int:
    return TrainingRecord.load(stage).tokens or 0


def _generated_tokens(results: list[dict[str, Any]]) -> int:
    return round(sum(row["mean_tokens"] * row["problems"] for row in results))
