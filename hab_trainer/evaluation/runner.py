"""Accuracy and tokens of a trained model beside the prompts that it should beat."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from accelerate.utils import gather_object

from hab_trainer.data.completions import complete
from hab_trainer.data.problems import Problem, ProblemSource, load_problems
from hab_trainer.errors import InputError
from hab_trainer.method.generation import MAX_NEW_TOKENS, Completion, Decoding, Request
from hab_trainer.method.identity import loaded_identity, model_identity
from hab_trainer.method.loading import processes
from hab_trainer.method.local import load_sampler
from hab_trainer.method.saved import SavedConfig, base_revision, locate
from hab_trainer.pipeline import HABPipeline
from hab_trainer.storage import fingerprint, read_jsonl, write_jsonl
from hab_trainer.text.grading import is_correct
from hab_trainer.text.prompts import CHAIN_OF_THOUGHT, build_prompt

# What follows the question when the base model is asked.
PROMPT_METHODS = {"bare": None, "cot": CHAIN_OF_THOUGHT}
METHODS = (*PROMPT_METHODS, "hab")


def evaluate(
    model: str | os.PathLike[str],
    dataset: ProblemSource,
    methods: Sequence[str] = METHODS,
    output_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    batch_size: int = 128,
    **model_kwargs: Any,
) -> list[dict[str, Any]]:
    """Answer the problems greedily by each method.

    Args:
        model: A folder or Hub name that a trainer or `hab run` saved. "bare" and "cot" ask its base model.
        dataset: Problems with known answers: a file, a Hub name, a `Dataset` or a list of rows.
        output_dir: Receives `answers.jsonl`, and lets a second call go on where the first stopped.
        **model_kwargs: For transformers' `from_pretrained`.

    Returns:
        One row a method: `method`, `problems`, `accuracy`, `mean_tokens`, and the share `cut_off` at the token cap.
    """
    if unknown := set(methods) - set(METHODS):
        raise InputError(f"Unknown method {unknown.pop()!r}. Use {', '.join(METHODS)}.")
    problems, decoding, name = load_problems(dataset), Decoding(max_new_tokens), os.fspath(model)
    on_hub = not Path(name).expanduser().is_dir()
    found = locate(name, with_weights=False, revision=model_kwargs.get("revision"), token=model_kwargs.get("token"))
    config = SavedConfig.load(found)
    if config is None and "hab" in methods:
        raise InputError(f'{name} was not trained with HAB. Leave "hab" out of `methods` to evaluate it as it is.')
    base = config.base_model if config else name
    # A trained repository's revision says nothing of its base model's.
    base_kwargs = {key: value for key, value in model_kwargs.items() if not (key == "revision" and config and on_hub)}
    base_kwargs |= base_revision(found) if config else {}
    base_key = loaded_identity(model_identity(base), base_kwargs)
    load_base = cache(lambda: load_sampler(base, base_kwargs, batch_size))

    answers = []
    with nullcontext(output_dir) if output_dir else TemporaryDirectory() as folder:
        stored = Path(folder, "completions")
        for method in methods:
            description = f"Evaluating {method}"
            if method == "hab":
                load_base.cache_clear()
                load = cache(lambda: HABPipeline.from_pretrained(name, batch_size, **model_kwargs))
                # A download is named after its commit.
                cache_dir = stored / fingerprint(base_key, found.name if on_hub else model_identity(name))
                depths, requests = zip(*_plan(load, problems, cache_dir), strict=True)
                completions = complete(lambda: load().load_sampler(), requests, decoding, description, cache_dir)  # noqa: B023
            else:
                depths = (None,) * len(problems)
                requests = tuple(Request(build_prompt(p.question, PROMPT_METHODS[method])) for p in problems)
                completions = complete(load_base, requests, decoding, description, stored / base_key)
            answers += [_graded(method, *row) for row in zip(problems, depths, completions, strict=True)]
        if processes().is_main_process:
            write_jsonl(Path(folder, "answers.jsonl"), answers)
    return [_summary(method, [row for row in answers if row["method"] == method]) for method in methods]


def _plan(load: Callable[[], HABPipeline], problems: Sequence[Problem], cache_dir: Path) -> list[tuple[Any, Request]]:
    """The router's choices, shared among the processes and stored."""
    state, questions = processes(), [problem.question for problem in problems]
    path = cache_dir / "routes" / f"{fingerprint(questions)}.jsonl"
    if all(gather_object([path.exists()])):
        return [(depth, Request(*request)) for depth, request in read_jsonl(path)]
    ours = range(len(questions))[state.process_index :: state.num_processes]
    planned = dict(gather_object(list(zip(ours, load().plan([questions[index] for index in ours]), strict=True))))
    plan = [planned[index] for index in range(len(questions))]
    if state.is_main_process:
        write_jsonl(path, plan)
    return plan


def _graded(method: str, problem: Problem, depth: str | None, completions: list[Completion]) -> dict[str, Any]:
    (completion,) = completions
    asked = {"method": method, "question": problem.question, "answer": problem.answer, "depth": depth}
    return {**asked, **completion._asdict(), "correct": is_correct(completion.text, problem.answer)}


def _summary(method: str, answers: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "method": method,
        "problems": len(answers),
        "accuracy": fmean(row["correct"] for row in answers),
        "mean_tokens": fmean(row["num_tokens"] for row in answers),
        "cut_off": fmean(not row["finished"] for row in answers),
    }
