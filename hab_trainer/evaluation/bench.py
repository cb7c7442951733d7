"""What every method is run on: the same decoding, the same store of answers and the same count of tokens."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from accelerate.utils import gather_object

from hab_trainer.data.completions import complete
from hab_trainer.method.generation import Decoding, Request, reads_system_turns, template_opening
from hab_trainer.method.identity import loaded_identity, model_identity
from hab_trainer.method.loading import load_tokenizer, processes
from hab_trainer.method.local import load_sampler
from hab_trainer.method.saved import SavedConfig, base_revision, locate, routes_by_default, saved_dial, saved_scheme
from hab_trainer.pipeline import HABPipeline
from hab_trainer.storage import fingerprint, read_jsonl, write_jsonl
from hab_trainer.text.answers import answer_part
from hab_trainer.text.prompts import Messages, opening_of, without_system_turn


class Reply(NamedTuple):
    text: str
    num_tokens: int  # Every generated token, of every stage.
    answer_tokens: int  # Those of them that follow the thinking.
    finished: bool
    seconds: float | None  # None for answers that were stored without their time.
    depth: str | None = None

    def plus_seconds(self, seconds: float | None) -> Self:
        return self._replace(seconds=None if self.seconds is None or seconds is None else self.seconds + seconds)


class Subject:
    """The model that is evaluated, and its base model. Making one loads no weights."""

    def __init__(self, model: str | os.PathLike[str], model_kwargs: Mapping[str, Any]) -> None:
        self.name, self.kwargs = os.fspath(model), dict(model_kwargs)
        on_hub = not Path(self.name).expanduser().is_dir()
        self.hub_kwargs: dict[str, Any] = {key: model_kwargs.get(key) for key in ("revision", "token")}
        self.folder = locate(self.name, with_weights=False, **self.hub_kwargs)
        self.config = config = SavedConfig.load(self.folder)
        self.scheme, self.dial = saved_scheme(config), saved_dial(config)
        self.routes = routes_by_default(config)
        self.tokenizer = load_tokenizer(str(self.folder), model_kwargs)
        self.base = config.base_model if config else str(self.name if on_hub else self.folder)
        # A trained repository's revision says nothing of its base model's.
        self.base_kwargs = {k: v for k, v in model_kwargs.items() if not (k == "revision" and config and on_hub)}
        self.base_kwargs |= base_revision(self.folder) if config else {}
        self.base_key = loaded_identity(model_identity(self.base), self.base_kwargs)

        @cache
        def key(trained: str) -> str:
            # A download is named after its commit.
            identity = self.folder.name if on_hub and trained == self.name else model_identity(trained)
            return fingerprint(self.base_key, identity)

        self.key = key


class Bench:
    """`model` is everywhere a trained model's folder or Hub name, or None for the base model."""

    def __init__(self, subject: Subject, decoding: Decoding, batch_size: int, store: Path) -> None:
        self.subject, self.decoding, self.batch_size, self.store = subject, decoding, batch_size, store
        self.label = ""  # For the progress bar.
        self._reads_system_turns = reads_system_turns(subject.tokenizer)
        self._held: dict[str | None, HABPipeline] = {}

    def ask(self, prompts: Sequence[Messages], model: str | None = None, **decoding_changes: Any) -> list[Reply]:
        """One reply to each prompt. `decoding_changes` are fields of `Decoding`."""
        decoding = replace(self.decoding, **decoding_changes)
        requests = [Request(prompt if self._reads_system_turns else without_system_turn(prompt)) for prompt in prompts]
        label, folder = f"Evaluating {self.label}", self.folder(model)
        completions = complete(lambda: self._pipeline(model).load_sampler(), requests, decoding, label, folder)
        tokenizer, opened = self.subject.tokenizer, template_opening(self.subject.tokenizer)
        replies = []
        for prompt, ((written, tokens, finished, seconds),) in zip(prompts, completions, strict=True):
            text = (opening_of(prompt) or opened) + written
            answer_tokens = len(tokenizer.encode(answer_part(text), add_special_tokens=False)) + finished
            replies.append(Reply(text, tokens, min(answer_tokens, tokens), finished, seconds))
        return replies

    def route(self, questions: Sequence[str], model: str) -> list[tuple[str | None, float | None]]:
        """Each question's depth, and the router's seconds. The work is shared among the processes."""
        state = processes()
        path = self.folder(model) / "routes" / f"{fingerprint(questions)}.jsonl"
        if all(gather_object([path.exists()])):
            # Rows of format 1 hold their prompt too, and may lack the seconds.
            return [(row[0], row[-1] if isinstance(row[-1], float) else None) for row in read_jsonl(path)]
        ours = range(len(questions))[state.process_index :: state.num_processes]
        pipeline = self._pipeline(model)
        start = time.perf_counter()
        depths = pipeline.route([questions[index] for index in ours])
        seconds = (time.perf_counter() - start) / max(len(ours), 1)
        routes = dict(gather_object([(index, (depth, seconds)) for index, depth in zip(ours, depths, strict=True)]))
        rows = [routes[index] for index in range(len(questions))]
        if state.is_main_process:
            write_jsonl(path, rows)
        return rows

    def folder(self, model: str | None) -> Path:
        return self.store / (self.subject.key(model) if model else self.subject.base_key)

    def release(self) -> None:
        self._held.clear()

    def _pipeline(self, model: str | None) -> HABPipeline:
        if model not in self._held:
            # One model at a time, so that evaluation needs no more memory than serving.
            self.release()
            subject = self.subject
            if model:
                self._held[model] = HABPipeline.from_pretrained(model, self.batch_size, **subject.kwargs)
            else:
                sampler = load_sampler(subject.base, subject.base_kwargs, self.batch_size)
                self._held[model] = HABPipeline(lambda: sampler, None, None)
        return self._held[model]


# A method answers these questions, with as many calls of the bench as it needs.
Method = Callable[[Bench, Sequence[str]], list[Reply]]
