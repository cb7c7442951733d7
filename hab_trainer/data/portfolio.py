"""Sample, clean and grade solutions of each problem at every depth."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from statistics import fmean
from typing import Any, NamedTuple

from datasets import Dataset

from hab_trainer.data.completions import complete
from hab_trainer.data.problems import Problem, ProblemSource, load_problems
from hab_trainer.data.reading import Row
from hab_trainer.errors import InputError
from hab_trainer.method.generation import MAX_NEW_TOKENS, Completion, Decoding, Record, Request, Sampler, token_cap
from hab_trainer.method.loading import as_on_main, load_tokenizer
from hab_trainer.method.local import load_sampler
from hab_trainer.method.server import ServedModel, Server
from hab_trainer.text.cleaning import clean_trace, without_blank_lines
from hab_trainer.text.closing import without_closing
from hab_trainer.text.depth import DEPTHS, DepthScheme
from hab_trainer.text.graders import Grader, load_grader
from hab_trainer.text.grading import is_correct
from hab_trainer.text.prompts import build_prompt, limit_words
from hab_trainer.text.steps import MAX_WORDS_PER_STEP, count_steps

logger = logging.getLogger(__name__)

_TOO_OFTEN_CUT_OFF = 0.2


@dataclass
class SamplingConfig:
    """How the portfolio is sampled."""

    bare_samples: int = field(default=3, metadata={"help": "Samples of each problem with no instruction."})
    samples_per_depth: int = field(default=1, metadata={"help": "Samples of each problem under each step range."})
    stop_beaten_samples: bool = field(
        default=True,
        metadata={"help": "Give up a sample once a correct one is sure to have no more tokens and no more steps."},
    )
    keep_closings: bool = field(
        default=True,
        metadata={"help": "Keep a sample's blank lines and closing. Without them a model may learn to stop too soon."},
    )
    max_words_per_step: int = field(default=MAX_WORDS_PER_STEP, metadata={"help": "Limit on a step's mean length."})
    temperature: float = field(default=0.7, metadata={"help": "Sampling temperature. Evaluation is greedy."})
    max_new_tokens: int | None = field(
        default=None,
        metadata={"help": "Token cap for each sample and evaluated answer: 1024, or 16384 for a reasoning model."},
    )
    generation_batch_size: int = field(default=128, metadata={"help": "Rows generated at once."})
    seed: int = field(default=42, metadata={"help": "Seed for sampling, splitting and training."})

    def __post_init__(self) -> None:
        if min(self.bare_samples, self.samples_per_depth) < 0 or self.bare_samples + self.samples_per_depth == 0:
            raise InputError("`bare_samples` and `samples_per_depth` cannot be negative, or both 0.")
        for name in ("max_words_per_step", "generation_batch_size"):
            if getattr(self, name) < 1:
                raise InputError(f"`{name}` must be at least 1, got {getattr(self, name)}.")
        cap = MAX_NEW_TOKENS if self.max_new_tokens is None else self.max_new_tokens
        self.decoding = Decoding(cap, self.temperature, self.seed)


class Portfolio(NamedTuple):
    rows: Dataset
    sampled_tokens: int  # Those of samples that were given up too.


def sample_portfolio(
    model: str,
    dataset: ProblemSource,
    depth_scheme: str | DepthScheme = "math",
    *,
    grader: str | Grader | None = None,
    server: str | None = None,
    served_model: str | None = None,
    **settings: Any,
) -> Dataset:
    """Sample solutions of each problem from `model`, a Hub name or a folder.

    Args:
        dataset: Problems with known answers: a file, a Hub name, a `Dataset` or a list of rows.
        depth_scheme: The step ranges to ask for.
        grader: `grader(completion, answer)`, or its name as "file.py:function". By default `is_correct`.
        server: The URL of an OpenAI-compatible server that holds `model`, as `served_model` if under another name.
        **settings: Fields of `SamplingConfig`.

    Returns:
        One row a sample, unless it was given up: `question`, `completion` (cleaned), `trimmed` (the same, but
        for what `keep_closings=False` cuts), `correct`, `num_steps` and `num_tokens`.
    """
    config, problems, scheme = SamplingConfig(**settings), load_problems(dataset), DepthScheme.parse(depth_scheme)
    grade, tokenizer = load_grader(grader), load_tokenizer(model)
    config = replace(config, max_new_tokens=token_cap(tokenizer, config.max_new_tokens))
    load: Callable[[], Sampler] = partial(load_sampler, model, {}, config.generation_batch_size)
    if server:
        load = partial(ServedModel, Server(server, os.environ.get("HAB_API_KEY")), served_model or model, tokenizer)
    return build_portfolio(load, problems, scheme, config, grade=grade).rows


def portfolio_rounds(question: str, scheme: DepthScheme, config: SamplingConfig) -> list[list[Request]]:
    """The bare question comes first: its samples are the cheapest, and set the record that the others must beat."""
    instructions = [limit_words(scheme.instruction(depth), config.max_words_per_step) for depth in DEPTHS]
    rounds = [
        [Request(build_prompt(question), config.bare_samples)],
        [Request(build_prompt(question, instruction), config.samples_per_depth) for instruction in instructions],
    ]
    return [requests for requests in rounds if requests[0].num_samples]


def build_portfolio(
    load: Callable[[], Sampler],
    problems: Sequence[Problem],
    scheme: DepthScheme,
    config: SamplingConfig,
    cache_dir: str | os.PathLike[str] | None = None,
    grade: Grader = is_correct,
) -> Portfolio:
    load, sampled_tokens = cache(load), 0
    rows: list[list[Row]] = [[] for _ in problems]
    rounds = list(zip(*(portfolio_rounds(problem.question, scheme, config) for problem in problems), strict=True))
    for number, requests in enumerate(rounds, 1):
        asked = [
            (index, request._replace(to_beat=_record(rows[index], config)))
            for index, own in enumerate(requests)
            for request in own
        ]
        description = f"Sampling, round {number} of {len(rounds)}"
        sampled = complete(load, [request for _, request in asked], config.decoding, description, cache_dir)
        if number == 1:
            _warn_if_often_cut_off([completion for completions in sampled for completion in completions], config)
        for (index, request), completions in zip(asked, sampled, strict=True):
            # Nobody knows whether a sample that was given up would have been right.
            whole = [completion for completion in completions if completion.finished or not request.to_beat]
            rows[index] += [_graded(problems[index], completion, config, grade) for completion in whole]
            sampled_tokens += sum(completion.num_tokens for completion in completions)
        rows = as_on_main(rows)
    return Portfolio(Dataset.from_list([row for own in rows for row in own]), sampled_tokens)


def _warn_if_often_cut_off(completions: Sequence[Completion], config: SamplingConfig) -> None:
    share = fmean(not completion.finished and completion.num_tokens > 0 for completion in completions)
    if share > _TOO_OFTEN_CUT_OFF:
        logger.warning(
            "%.0f%% of the samples were cut off at %d tokens, and count as wrong. If the model thinks at length, raise "
            "--max_new_tokens, or a teacher's --teacher_max_new_tokens.",
            100 * share,
            config.decoding.max_new_tokens,
        )


def _record(rows: Sequence[Row], config: SamplingConfig) -> Record | None:
    correct = [row for row in rows if row["correct"]]
    if not correct or not config.stop_beaten_samples:
        return None
    fewest_tokens, fewest_steps = (min(row[cost] for row in correct) for cost in ("num_tokens", "num_steps"))
    return Record(fewest_tokens, fewest_steps, config.max_words_per_step)


def _graded(problem: Problem, completion: Completion, config: SamplingConfig, grade: Grader) -> Row:
    text = clean_trace(completion.text)
    # A sample that was cut off would teach the model to stop in mid-sentence.
    correct = completion.finished and grade(text, problem.answer)
    trims = correct and not config.keep_closings
    trimmed = without_blank_lines(without_closing(text, problem.question)) if trims else text
    return {
        "question": problem.question,
        "completion": text,
        "trimmed": trimmed if trimmed != text and grade(trimmed, problem.answer) else text,
        "correct": correct,
        "num_steps": count_steps(completion.text, config.max_words_per_step),
        "num_tokens": completion.num_tokens,
    }
