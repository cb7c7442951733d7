"""Decide which problems are trained on and which are tested on."""

import logging
from typing import NamedTuple

from hab_trainer.data.problems import Problem, load_problems
from hab_trainer.data.training_record import wording
from hab_trainer.errors import InputError
from hab_trainer.run.config import RunConfig
from hab_trainer.storage import fingerprint

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 1000


class Split(NamedTuple):
    train: list[Problem]
    test: list[Problem]
    identity: str  # Of the whole of `dataset`, so that a run can go on with more or fewer of its problems.


def split_problems(config: RunConfig) -> Split:
    problems = load_problems(config.dataset, config.question_column, config.answer_column)
    if config.eval_dataset:
        test = load_problems(config.eval_dataset, config.question_column, config.answer_column, split="test")
    else:
        shuffled = sorted(problems, key=lambda problem: fingerprint(config.seed, wording(problem.question)))
        test = shuffled[: min(max(round(len(problems) * _HELD_OUT_SHARE), 1), _MOST_HELD_OUT)]
    tested = {wording(problem.question) for problem in test}
    train = [problem for problem in problems if wording(problem.question) not in tested]
    if not train:
        raise InputError(f"{config.dataset} has no problem left to train on once the test problems are set aside.")
    if config.eval_dataset and len(train) < len(problems):
        overlap = len(problems) - len(train)
        logger.warning("%d problems of %s are test problems too, and are not trained on.", overlap, config.dataset)
    identity = fingerprint([(problem.question, problem.answer) for problem in problems])
    return Split(train[: config.max_train_problems], test[: config.max_eval_problems], identity)
