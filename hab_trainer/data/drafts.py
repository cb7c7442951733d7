"""Sample terse solutions for the low effort. Pruning cannot make them, as it keeps the sentence around each result."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from datasets import Dataset

from hab_trainer.data.datasets import best_samples
from hab_trainer.data.problems import Problem
from hab_trainer.method.generation import Completion, Record, Request
from hab_trainer.method.loading import as_on_main
from hab_trainer.text.baselines import PROMPT_BASELINES
from hab_trainer.text.cleaning import clean_trace
from hab_trainer.text.graders import Grader


class Drafts(NamedTuple):
    texts: list[str]  # One for each row of `prepare_budget_dataset`. Empty where there is none.
    sampled_tokens: int


def sample_drafts(
    complete: Callable[[list[Request]], list[list[Completion]]],
    problems: Sequence[Problem],
    portfolio: Dataset,
    num_samples: int,
    grade: Grader,
) -> Drafts:
    """Each solved problem's shortest correct reply to the Chain of Draft prompt, if it is shorter than the trace."""
    answers, prompt = {problem.question: problem.answer for problem in problems}, PROMPT_BASELINES["chain_of_draft"]
    limits = {question: trace["num_tokens"] for question, trace in best_samples(portfolio, "num_tokens").items()}
    # With no steps to beat, a sample is given up for its tokens alone.
    sampled = complete([Request(prompt(asked), num_samples, Record(limit, 0, 1)) for asked, limit in limits.items()])
    texts = []
    for (question, limit), samples in zip(limits.items(), sampled, strict=True):
        shorter = [sample for sample in samples if sample.finished and sample.num_tokens < limit]
        cleaned = (clean_trace(sample.text) for sample in sorted(shorter, key=lambda sample: sample.num_tokens))
        texts.append(next((text for text in cleaned if grade(text, answers[question])), ""))
    return Drafts(as_on_main(texts), sum(sample.num_tokens for samples in sampled for sample in samples))
