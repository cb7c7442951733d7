"""Answer questions with a trained router and adapter."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, overload

from tqdm.auto import tqdm

from hab_trainer.errors import InputError
from hab_trainer.method.generation import MAX_NEW_TOKENS, Completion, Decoding, Request, Sampler, token_cap
from hab_trainer.method.loading import load_model, load_tokenizer
from hab_trainer.method.local import LocalSampler
from hab_trainer.method.merging import AdapterSwitch, can_share_a_base
from hab_trainer.method.routing import predict_depths
from hab_trainer.method.saved import (
    ROUTER_FOLDER,
    SavedConfig,
    base_revision,
    is_adapter,
    locate,
    routes_by_default,
    saved_dial,
    saved_scheme,
)
from hab_trainer.method.server import ServedModel, Server
from hab_trainer.text.answers import extract_answer
from hab_trainer.text.depth import DepthScheme
from hab_trainer.text.effort import Dial, check_effort, split_effort
from hab_trainer.text.prompts import steered_prompt

Router = Callable[[Sequence[str]], list[str]]


@dataclass(frozen=True)
class Solution:
    text: str
    answer: str | None  # The final value that `text` gives, if any.
    depth: str | None  # None if no router was asked.
    num_tokens: int  # Every generated token, the end-of-turn token included.
    finished: bool  # False if it was cut off at `max_new_tokens`.


class HABPipeline:
    """The router picks a depth, its instruction joins the question, and the model answers."""

    def __init__(
        self,
        load_sampler: Callable[[], Sampler],
        router: Router | None,
        scheme: DepthScheme | None,
        max_new_tokens: int = MAX_NEW_TOKENS,
        dial: Dial | None = None,
        routes: bool = True,
    ) -> None:
        self.routes = routes and scheme is not None
        self.effort = dial.default if dial else None
        self.max_new_tokens = max_new_tokens
        self.load_sampler = load_sampler
        self.scheme = scheme
        self._dial = dial
        self._router = router
        # Router and adapter take turns on one model.
        self._lock = threading.RLock()

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], batch_size: int = 128, **model_kwargs: Any) -> Self:
        """Load what `hab run` or a trainer saved, from a folder or the Hub.

        A model with no router is sent the bare question. A router alone steers its base model.

        Args:
            batch_size: The most rows generated at once. Fewer are taken where memory is short.
            **model_kwargs: For transformers' `from_pretrained`, such as `dtype`, `revision` or `token`.
        """
        # A revision names a state of this repository, not of the base model's.
        folder = locate(name, revision=model_kwargs.pop("revision", None), token=model_kwargs.get("token"))
        config = SavedConfig.load(folder)
        scheme = saved_scheme(config)
        tokenizer = load_tokenizer(str(folder), model_kwargs)
        if config and config.kind == "router":
            base_kwargs = base_revision(folder) | model_kwargs
            load_base = cache(lambda: LocalSampler(load_model(config.base_model, base_kwargs), tokenizer, batch_size))
            return cls(load_base, _load_router(folder, model_kwargs), scheme, token_cap(tokenizer))
        sampler = LocalSampler(load_model(str(folder), model_kwargs), tokenizer, batch_size)
        switch = AdapterSwitch(sampler.model) if is_adapter(folder) else None
        router = None
        if scheme and switch and can_share_a_base(folder, folder / ROUTER_FOLDER):
            router = _add_router(switch, folder / ROUTER_FOLDER, model_kwargs)
        elif scheme:
            load = cache(partial(_load_router, folder / ROUTER_FOLDER, model_kwargs))
            # It is a second whole model, so one that is off waits until it is asked.
            router = load() if routes_by_default(config) else lambda questions: load()(questions)
        return cls(lambda: sampler, router, scheme, token_cap(tokenizer), saved_dial(config), routes_by_default(config))

    @classmethod
    def from_server(
        cls,
        name: str | os.PathLike[str],
        base_url: str,
        served_model: str = "hab",
        served_router: str = "router",
        api_key: str | None = None,
    ) -> Self:
        """Send both calls to an OpenAI-compatible server that holds the adapters of `name` under these names."""
        folder = locate(name, with_weights=False)
        config = SavedConfig.load(folder)
        scheme = saved_scheme(config)
        server, tokenizer = Server(base_url, api_key or os.environ.get("HAB_API_KEY")), load_tokenizer(str(folder))
        sampler, router = (ServedModel(server, served, tokenizer) for served in (served_model, served_router))
        route = router.route if scheme else None
        return cls(lambda: sampler, route, scheme, token_cap(tokenizer), saved_dial(config), routes_by_default(config))

    def route(self, questions: Sequence[str]) -> list[str]:
        """The depth of each question: "short", "medium" or "long"."""
        if self._router is None:
            raise InputError("This model was trained without a router, so it knows no depths.")
        lines = self._dial.lines if self._dial else {}
        with self._lock:
            return self._router([split_effort(question, lines)[0] for question in _checked(questions)])

    def plan(
        self, questions: Sequence[str], depth: str | None = None, effort: str | None = None
    ) -> list[tuple[str | None, Request]]:
        """Each question's depth, and the prompt that asks for it at this effort."""
        questions = _checked(questions)
        check_effort(effort)
        if depth and self.scheme is None:
            raise InputError("This model was trained without a router, so `depth` means nothing to it.")
        if effort and self.effort is None:
            raise InputError("This model was trained without an effort dial, so `effort` means nothing to it.")
        depths = self.route(questions) if self.routes and not depth else [depth] * len(questions)
        return [
            (chosen, Request(steered_prompt(question, self.scheme, chosen, effort, self._dial)))
            for question, chosen in zip(questions, depths, strict=True)
        ]

    @overload
    def __call__(self, questions: str, **options: Any) -> Solution: ...
    @overload
    def __call__(self, questions: Iterable[str], **options: Any) -> list[Solution]: ...
    def __call__(self, questions: str | Iterable[str], **options: Any) -> Solution | list[Solution]:
        """Solve one question, or a list of them. The options are those of `solve`."""
        return (
            self.solve([questions], **options)[0]
            if isinstance(questions, str)
            else self.solve(list(questions), **options)
        )

    def solve(
        self,
        questions: Sequence[str],
        depth: str | None = None,
        max_new_tokens: int | None = None,
        temperature: float = 0.0,
        seed: int = 42,
        show_progress: bool = False,
        effort: str | None = None,
    ) -> list[Solution]:
        """`depth` overrules the router, and `effort` the model's default. A `temperature` of 0 is greedy."""
        decoding = Decoding(self.max_new_tokens if max_new_tokens is None else max_new_tokens, temperature, seed)
        completions: dict[int, list[Completion]] = {}
        with self._lock, tqdm(desc="Solving", total=len(questions), disable=not show_progress) as progress:
            plan = self.plan(questions, depth, effort)
            for batch in self.load_sampler().stream([request for _, request in plan], decoding):
                completions |= batch
                progress.update(len(batch))
        firsts = [completions[index][0] for index in range(len(plan))]
        return [
            Solution(text, extract_answer(text), chosen, num_tokens, finished)
            for (text, num_tokens, finished, _), (chosen, _) in zip(firsts, plan, strict=True)
        ]


def _checked(questions: Sequence[str]) -> list[str]:
    if isinstance(questions, str):
        raise InputError("Expected a list of questions, got one text.")
    for number, question in enumerate(questions, 1):
        if not isinstance(question, str) or not question.strip():
            raise InputError(f"Question {number} must be text that is not empty, got {question!r:.60}.")
    return [question.strip() for question in questions]


def _load_router(folder: Path, model_kwargs: dict[str, Any]) -> Router:
    return partial(predict_depths, load_model(str(folder), model_kwargs), load_tokenizer(str(folder), model_kwargs))


def _add_router(switch: AdapterSwitch, folder: Path, model_kwargs: dict[str, Any]) -> Router:
    switch.load(folder, "router")
    tokenizer = load_tokenizer(str(folder), model_kwargs)

    def route(questions: Sequence[str]) -> list[str]:
        with switch.using("router") as model:
            return predict_depths(model, tokenizer, questions)

    return route
