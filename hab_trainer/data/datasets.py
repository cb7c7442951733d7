"""The training sets of both stages."""

import re
from collections.abc import Iterable

from datasets import Dataset

from hab_trainer.data.problems import ProblemSource, load_problems
from hab_trainer.data.reading import Row, read_rows
from hab_trainer.errors import InputError
from hab_trainer.text.depth import DepthScheme
from hab_trainer.text.prompts import build_prompt
from hab_trainer.text.steps import count_steps

_PORTFOLIO_COLUMNS = {"question", "completion", "correct", "num_steps", "num_tokens"}


def prepare_router_dataset(source: ProblemSource, depth_scheme: str | DepthScheme = "balanced") -> Dataset:
    """Label each solved problem with the depth of its correct solution of fewest steps.

    Args:
        source: A portfolio from `sample_portfolio`, or problems that come with worked solutions.
        depth_scheme: "balanced", a preset ("gsm8k", "math"), or thresholds such as "2,4".

    Returns:
        One row a solved problem: `prompt`, `depth`, `num_steps`, and the `depth_scheme` that `RouterTrainer` saves.
    """
    rows = [row for _, row in read_rows(source)[1]]
    if isinstance(rows[0], dict) and rows[0].keys() >= _PORTFOLIO_COLUMNS:
        steps = {question: int(row["num_steps"]) for question, row in _best_samples(rows, "num_steps").items()}
    else:
        solved = [problem for problem in load_problems(rows) if problem.solution]
        if not solved:
            raise InputError('No problem has a worked solution to count steps in. Add a "solution" column, or sample.')
        # The "#### 18" line repeats the answer and is no step.
        steps = {p.question: count_steps(re.sub(r"\n####.*\s*\Z", "", str(p.solution))) for p in solved}
    scheme = DepthScheme.balanced(steps.values()) if depth_scheme == "balanced" else DepthScheme.parse(depth_scheme)
    return Dataset.from_list(
        [
            {"prompt": question, "depth": scheme.depth(count), "num_steps": count, "depth_scheme": str(scheme)}
            for question, count in steps.items()
        ]
    )


def prepare_budget_dataset(portfolio: ProblemSource) -> Dataset:
    """The shortest correct sample of each solved problem, in TRL's conversational `prompt`/`completion` form.

    It is the `trimmed` text, where the portfolio has that column. Its `num_steps` goes with it: that was counted as for
    the router, before cleaning took the step numbers away.
    """
    name, rows = read_rows(portfolio)
    if missing := _PORTFOLIO_COLUMNS - rows[0][1].keys():
        raise InputError(f'{name} has no "{min(missing)}" column. Pass a portfolio from `sample_portfolio`.')
    return Dataset.from_list(
        [
            {
                "prompt": build_prompt(question),
                "completion": [{"role": "assistant", "content": row.get("trimmed") or row["completion"]}],
                "num_steps": int(row["num_steps"]),
            }
            for question, row in _best_samples((row for _, row in rows), "num_tokens").items()
        ]
    )


def longest_solutions(portfolio: Dataset) -> list[str]:
    """For each row of `prepare_budget_dataset`, its problem's longest correct sample."""
    correct = sorted((row for row in portfolio if row["correct"]), key=lambda row: row["num_tokens"])
    longest = {row["question"]: row["completion"] for row in correct}
    return [longest[question] for question in _best_samples(portfolio, "num_tokens")]


def _best_samples(portfolio: Iterable[Row], cost: str) -> dict[str, Row]:
    samples = list(portfolio)
    best: dict[str, Row] = {}
    for row in samples:
        # A CSV file holds the word "False".
        if str(row["correct"]).lower() in ("true", "1") and int(row[cost]) <= int(best.get(row["question"], row)[cost]):
            best[row["question"]] = row
    if not best:
        raise InputError(
            f"None of the {len(samples)} sampled solutions is correct, so there is nothing to train on. The first ends "
            f"{samples[0]['completion'][-80:]!r}. Check the answers with `hab check`, raise --max_new_tokens if the "
            "solutions are cut off, or use a stronger model."
        )
    return best
