"""Accuracy and tokens of a trained model beside the methods that it should beat."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from hab_trainer.data.portfolio import SamplingConfig
from hab_trainer.data.problems import Problem, ProblemSource, load_problems
from hab_trainer.data.training_record import TrainingRecord, question_mark, trained_questions
from hab_trainer.errors import InputError
from hab_trainer.evaluation.bench import Bench, Method, Subject
from hab_trainer.evaluation.methods import DEFAULT_METHODS, find_method
from hab_trainer.evaluation.pruned_examples import pruned_examples
from hab_trainer.evaluation.results import Facts, check_names, summarise
from hab_trainer.evaluation.saving import check_output_dir, save_evaluation
from hab_trainer.method.generation import Decoding, token_cap
from hab_trainer.method.loading import processes
from hab_trainer.storage import public_name
from hab_trainer.text.graders import Grader, load_grader
from hab_trainer.text.grading import is_correct
from hab_trainer.text.prompts import build_prompt

logger = logging.getLogger(__name__)


def evaluate(
    model: str | os.PathLike[str],
    dataset: ProblemSource,
    methods: Sequence[str] | Mapping[str, Method] | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    max_new_tokens: int | None = None,
    batch_size: int = 128,
    *,
    baseline: str | None = None,
    temperature: float = 0.0,
    num_samples: int = 1,
    seed: int = 42,
    grader: str | Grader | None = None,
    train_dataset: ProblemSource | None = None,
    max_problems: int | None = None,
    difficulty_samples: int = 0,
    **model_kwargs: Any,
) -> list[dict[str, Any]]:
    """Answer the problems by each method, and compare each with the baseline.

    Args:
        model: A folder or Hub name. If a HAB trainer saved it, the prompt baselines ask its base model.
        dataset: Problems with known answers: a file, a benchmark or Hub name, a `Dataset` or a list of rows.
            Those that the model was trained on are left out.
        methods: Names, by default "bare", "cot" and "hab"; or a mapping of names to methods of your own.
        output_dir: Receives the answers, the figures and `report.html`. A second call goes on where the first stopped.
        max_new_tokens: By default 1,024, or 16,384 for a reasoning model.
        baseline: By default "bare", or else the first method.
        num_samples: Answers to each problem. More than one needs a `temperature` above 0.
        grader: `grader(completion, answer)`, or its name as "file.py:function". By default `is_correct`.
        train_dataset: The training problems, for a model that carries no record of them.
        max_problems: Use the first so many of the problems that are left.
        difficulty_samples: Sample the base model so often on each problem, and give figures by its solve rate.
        **model_kwargs: For transformers' `from_pretrained`.

    Returns:
        One row of figures a method.
    """
    for name, count in {"num_samples": num_samples, "max_problems": max_problems, "batch_size": batch_size}.items():
        if count is not None and count < 1:
            raise InputError(f"`{name}` must be at least 1, got {count}.")
    if difficulty_samples < 0:
        raise InputError(f"`difficulty_samples` cannot be negative, got {difficulty_samples}.")
    if num_samples > 1 and temperature == 0:
        raise InputError("Greedy answers are all alike. Give `num_samples` a `temperature` above 0.")
    problems, grade = load_problems(dataset, split="test"), load_grader(grader)
    subject = Subject(model, model_kwargs)
    if methods is None:
        methods = [name for name in DEFAULT_METHODS if subject.config or name != "hab"]
    if not isinstance(methods, Mapping):
        methods = {name: find_method(name, subject) for name in ([methods] if isinstance(methods, str) else methods)}
    baseline = check_names(list(methods), baseline)
    decoding = Decoding(token_cap(subject.tokenizer, max_new_tokens), temperature, seed)
    record = TrainingRecord.load(subject.folder)
    problems, removed = _unseen(problems, record, train_dataset, was_trained=bool(subject.config))

    with nullcontext(output_dir) if output_dir else TemporaryDirectory() as chosen:
        folder = Path(chosen).expanduser()
        check_output_dir(folder)
        bench = Bench(subject, decoding, batch_size, folder / "completions")
        problems = problems[:max_problems]
        rates = _solve_rates(bench, problems, difficulty_samples, grade) if difficulty_samples else []
        answers = list(graded_answers(bench, methods, problems, grade, num_samples))
        # Every pass of every method lists the problems in the same order.
        for row, rate in zip(answers, cycle(rates), strict=False):
            row["solve_rate"] = rate
        bench.release()
        scheme, name = str(subject.scheme) if subject.scheme else None, public_name(subject.base)
        facts = Facts(
            baseline, name, decoding.max_new_tokens, temperature, scheme, removed, record.cost, grade is not is_correct
        )
        effort, is_off = subject.dial.default if subject.dial else None, bool(scheme) and not subject.routes
        facts = replace(facts, effort=effort, router_is_off=is_off, validation=record.validation)
        results = summarise(answers, facts)
        if output_dir and processes().is_main_process:
            traces = pruned_examples(bench, record, [row for row in answers if row["method"] in ("bare", "cot")])
            save_evaluation(folder, answers, replace(facts, pruned_traces=traces), results)
    return results


def _unseen(
    problems: list[Problem], record: TrainingRecord, train_dataset: ProblemSource | None, was_trained: bool
) -> tuple[list[Problem], int | None]:
    """The problems that were not trained on, and how many others there were, if that is known."""
    seen = {*record.questions, *map(question_mark, trained_questions(train_dataset) if train_dataset else ())}
    if not seen:
        if was_trained:
            logger.warning("The model has no record of its training problems. `train_dataset` keeps them out.")
        return problems, None
    unseen = [problem for problem in problems if question_mark(problem.question) not in seen]
    if not unseen:
        raise InputError(f"The model was trained on all {len(problems)} of these problems. Give it others.")
    if removed := len(problems) - len(unseen):
        logger.warning("%d of the %d problems were trained on, and are left out.", removed, len(problems))
    return unseen, removed


def _solve_rates(bench: Bench, problems: Sequence[Problem], samples: int, grade: Grader) -> list[float]:
    """Their seeds are no method's: a baseline that had sorted the problems would never solve a hard one."""
    bench.label, prompts = "difficulty", [build_prompt(problem.question) for problem in problems]
    seeds = [bench.decoding.seed - number - 1 for number in range(samples)]
    passes = [bench.ask(prompts, temperature=SamplingConfig.temperature, seed=seed) for seed in seeds]
    return [
        fmean(reply.finished and grade(reply.text, problem.answer) for reply in replies)
        for problem, replies in zip(problems, zip(*passes, strict=True), strict=True)
    ]


def graded_answers(
    bench: Bench, methods: Mapping[str, Method], problems: Sequence[Problem], grade: Grader, num_samples: int = 1
) -> Iterator[dict[str, Any]]:
    decoding = bench.decoding
    for name, method in methods.items():
        for sample in range(num_samples):
            bench.label, bench.decoding = name, replace(decoding, seed=decoding.seed + sample)
            for problem, reply in zip(problems, method(bench, [p.question for p in problems]), strict=True):
                yield {
                    "method": name,
                    "sample": sample,
                    "question": problem.question,
                    "answer": problem.answer,
                    **reply._asdict(),
                    "thinking_tokens": reply.num_tokens - reply.answer_tokens,
                    "correct": grade(reply.text, problem.answer),
                }
