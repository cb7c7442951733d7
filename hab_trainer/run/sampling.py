"""Sample a run's portfolios: the model's own and a teacher's, each locally or from a server."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from hab_trainer.data.portfolio import Portfolio, build_portfolio
from hab_trainer.data.problems import Problem
from hab_trainer.method.generation import Sampler
from hab_trainer.method.identity import loaded_identity, model_identity
from hab_trainer.method.local import load_sampler
from hab_trainer.method.server import ServedModel, Server
from hab_trainer.run.config import RunConfig
from hab_trainer.storage import fingerprint
from hab_trainer.text.graders import Grader


class Source(NamedTuple):
    key: str  # Names the folder of its samples.
    load: Callable[[], Sampler]

    def sample(self, problems: Sequence[Problem], config: RunConfig, grade: Grader, work: Path) -> Portfolio:
        return build_portfolio(self.load, problems, config.asked_scheme, config, work / "completions" / self.key, grade)


def own_source(
    config: RunConfig, model: str, key: str, kwargs: dict[str, Any], tokenizer: PreTrainedTokenizerBase
) -> Source:
    if config.server:
        return _served(config, config.server, "HAB_API_KEY", config.served_model or config.model, tokenizer)
    return Source(key, partial(load_sampler, model, kwargs, config.generation_batch_size))


def teacher_source(config: RunConfig, tokenizer: PreTrainedTokenizerBase) -> Source | None:
    if not config.teacher:
        return None
    if config.teacher_server:
        return _served(config, config.teacher_server, "HAB_TEACHER_API_KEY", config.teacher, tokenizer)
    key = loaded_identity(model_identity(config.teacher), {})
    return Source(key, partial(load_sampler, config.teacher, {}, config.generation_batch_size))


def _served(config: RunConfig, url: str, variable: str, name: str, tokenizer: PreTrainedTokenizerBase) -> Source:
    """Each server gets its own key only. Its address is no part of the model's identity, as a restart may change it."""
    server = Server(url, os.environ.get(variable), config.server_concurrency, config.server_timeout)
    return Source(fingerprint(variable, name), partial(ServedModel, server, name, tokenizer))
