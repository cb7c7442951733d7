"""The accuracy guard: choose the cheapest effort that holds accuracy on validation problems."""

import logging
from collections.abc import Sequence
from typing import Any

from accelerate.utils import gather_object

from hab_trainer.data.problems import Problem
from hab_trainer.evaluation.bench import Bench
from hab_trainer.evaluation.methods import AT_EACH_EFFORT, METHODS
from hab_trainer.evaluation.results import Facts, summarise
from hab_trainer.evaluation.runner import graded_answers
from hab_trainer.evaluation.tables import Result, title
from hab_trainer.text.baselines import PROMPT_BASELINES
from hab_trainer.text.graders import Grader

logger = logging.getLogger(__name__)

_ROUNDING = 1e-9


def validate(bench: Bench, problems: Sequence[Problem], grade: Grader, baseline: str | None) -> list[dict[str, Any]]:
    """The results of the baseline, which must be an untrained one, of each effort, and of the bare question."""
    baseline = baseline if baseline in PROMPT_BASELINES else "bare"
    methods = {name: METHODS[name] for name in (baseline, *AT_EACH_EFFORT, "adapter_only")}
    answers = list(graded_answers(bench, methods, problems, grade))
    bench.release()
    # A grade can differ among processes where it times out, and all must train the same model.
    return gather_object([summarise(answers, Facts(baseline))])[0]


def choose_effort(results: Sequence[Result], max_loss: float) -> str:
    """If none holds accuracy, the most accurate."""
    baseline, efforts = results[0], [row for row in results if row["method"] in AT_EACH_EFFORT]
    for row in results:
        figures = 100 * row["accuracy"], row["mean_tokens"]
        logger.info(
            "On %d validation problems, %s: %.1f%% on %.0f tokens.", row["problems"], title(row["method"]), *figures
        )
    best = max(row["accuracy"] for row in efforts)
    wanted = baseline["accuracy"] - max_loss - _ROUNDING
    chosen = min((row for row in efforts if row["accuracy"] >= min(wanted, best)), key=lambda row: row["mean_tokens"])
    effort = str(chosen["method"]).removeprefix("effort_")
    if best < wanted:
        logger.warning("No effort held accuracy there. The default is the most accurate one, %s.", effort)
    else:
        logger.info("The default is %s effort, the cheapest that held accuracy.", effort)
    return effort
