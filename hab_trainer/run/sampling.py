"""Sample a run's portfolios: the model's own and a teacher's, each locally or from a server."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from hab_trainer.data.completions import complete
from hab_trainer.data.portfolio import Portfolio, build_portfolio
from hab_trainer.data.problems import Problem
from hab_trainer.method.generation import Completion, Decoding, Request, Sampler, fit_to_template
from hab_trainer.method.identity import loaded_identity, model_identity
from hab_trainer.method.local import load_sampler
from hab_trainer.method.server import ServedModel, Server
from hab_trainer.run.config import RunConfig
from hab_trainer.storage import fingerprint
from hab_trainer.text.graders import Grader


class Source(NamedTuple):
    key: str  # Names the folder of its samples.
    load: Callable[[], Sampler]
    tokenizer: PreTrainedTokenizerBase  # The trained model's.
    watch: Callable[[Sampler], Sampler] = lambda sampler: sampler  # Wraps it for the portfolio.

    def sample(self, problems: Sequence[Problem], config: RunConfig, grade: Grader, work: Path) -> Portfolio:
        store = work / "completions" / self.key
        return build_portfolio(lambda: self.watch(self.load()), problems, config.asked_scheme, config, store, grade)

    def complete(self, requests: list[Request], decoding: Decoding, label: str, work: Path) -> list[list[Completion]]:
        fitted = fit_to_template(requests, self.tokenizer)
        return complete(self.load, fitted, decoding, label, work / "completions" / self.key)


def own_source(
    config: RunConfig, model: str, key: str, kwargs: dict[str, Any], tokenizer: PreTrainedTokenizerBase
) -> Source:
    if config.server:
        return _served(config, config.server, "HAB_API_KEY", config.served_model or config.model, tokenizer)
    return Source(key, partial(load_sampler, model, kwargs, config.generation_batch_size), tokenizer)


def teacher_source(config: RunConfig, tokenizer: PreTrainedTokenizerBase) -> Source | None:
    if not config.teacher:
        return None
    if config.teacher_server:
        return _served(config, config.teacher_server, "HAB_TEACHER_API_KEY", config.teacher, tokenizer)
    key = loaded_identity(model_identity(config.teacher), {})
    return Source(key, partial(load_sampler, config.teacher, {}, config.generation_batch_size), tokenizer)


def _served(config: RunConfig, url: str, variable: str, name: str, tokenizer: PreTrainedTokenizerBase) -> Source:
    """Each server gets its own key only. Its address is no part of the model's identity, as a restart may change it."""
    server = Server(url, os.environ.get(variable), config.server_concurrency, config.server_timeout)
    return Source(fingerprint(variable, name), partial(ServedModel, server, name, tokenizer), tokenizer)
