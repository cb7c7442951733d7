"""Decide which problems are trained on, which choose the effort, and which are tested on."""

import logging
from typing import NamedTuple

from hab_trainer.data.problems import Problem, load_problems
from hab_trainer.data.training_record import question_mark, wording
from hab_trainer.errors import InputError
from hab_trainer.run.config import RunConfig
from hab_trainer.storage import fingerprint

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 1000


class Split(NamedTuple):
    train: list[Problem]
    validation: list[Problem]
    test: list[Problem]
    identity: str  # Of the whole of `dataset`, so that a run can go on with more or fewer of its problems.


def split_problems(config: RunConfig, with_validation: bool) -> Split:
    problems = load_problems(config.dataset, config.question_column, config.answer_column)
    if config.eval_dataset:
        test = load_problems(config.eval_dataset, config.question_column, config.answer_column, split="test")
    else:
        test = _shuffled(problems, config.seed)[: _held_out(problems, _MOST_HELD_OUT)]
    train = _without(test, problems)
    if config.eval_dataset and train and (overlap := len(problems) - len(train)):
        logger.warning("%d problems of %s are test problems too, and are not trained on.", overlap, config.dataset)
    validation = _validation(train, config) if with_validation and len(train) > 1 else []
    if not (train := _without(validation, train)):
        raise InputError(f"{config.dataset} has no problem left to train on once others are set aside to test it.")
    identity = fingerprint([(problem.question, problem.answer) for problem in problems])
    return Split(train[: config.max_train_problems], validation, test[: config.max_eval_problems], identity)


def _validation(problems: list[Problem], config: RunConfig) -> list[Problem]:
    """Problems that would not be trained on anyway come first. A run that is kept small validates on no more."""
    used = config.max_train_problems or len(problems)
    ordered = _shuffled(problems[used:], config.seed) + _shuffled(problems[:used], config.seed)
    return ordered[: _held_out(problems, min(config.max_validation_problems, used))]


def _shuffled(problems: list[Problem], seed: int) -> list[Problem]:
    return sorted(problems, key=lambda problem: fingerprint(seed, wording(problem.question)))


def _held_out(problems: list[Problem], most: int) -> int:
    return min(max(round(len(problems) * _HELD_OUT_SHARE), 1), most)


def _without(held_out: list[Problem], problems: list[Problem]) -> list[Problem]:
    seen = {question_mark(problem.question) for problem in held_out}
    return [problem for problem in problems if question_mark(problem.question) not in seen]
