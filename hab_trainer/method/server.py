"""Complete prompts and route questions with an OpenAI-compatible server."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from json import JSONDecodeError
from multiprocessing.pool import ThreadPool
from typing import Any
from urllib.parse import urlsplit

from transformers import PreTrainedTokenizerBase

from hab_trainer.errors import InputError
from hab_trainer.method.generation import EVERYTHING, Completion, Decoding, Request
from hab_trainer.method.routing import depth_token_ids
from hab_trainer.storage import fingerprint
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.prompts import ROUTING, Messages, build_prompt
from hab_trainer.text.thinking import THINK_TAG, with_thinking

logger = logging.getLogger(__name__)

_RETRIES = 6  # The client's, after a 429, a 5xx or a time-out. It backs off, and honours Retry-After.
_PAUSES = (0, 0.5, 1, 2)  # Seconds before each try for a reply that is not empty.
_CHECK = build_prompt("What is 1 + 1?")
_UNANSWERED_BETWEEN_CHECKS = 32
_SECONDS_BETWEEN_SAVES = 5
_EMPTY = Completion("", 0, finished=False)


class _RefusedError(InputError):
    """The server will not take this call: the prompt may be too long for it, or filtered."""


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    api_key: str | None = field(default=None, repr=False)
    concurrency: int = 32
    timeout: float = 600

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("A server's URL looks like http://localhost:8000/v1.")
        if self.api_key and not (self.api_key.strip().isascii() and self.api_key.strip().isprintable()):
            raise InputError("The server's key holds a character that no key has. Copy it again.")


class ServedModel:
    """One model or adapter of a server. Tokens are counted with `tokenizer`, as some servers miscount `usage`."""

    def __init__(self, server: Server, name: str, tokenizer: PreTrainedTokenizerBase) -> None:
        # Slow to import, and local models do without it.
        from openai import OpenAI

        self.name, self.tokenizer, self._concurrency = name, tokenizer, server.concurrency
        # Left to itself, the client would send the user's OpenAI key to this server.
        key = (server.api_key or "").strip() or "no-key"
        self._client = OpenAI(base_url=server.url, api_key=key, timeout=server.timeout, max_retries=_RETRIES)

    def stream(
        self, requests: Sequence[Request], decoding: Decoding, share: slice = EVERYTHING
    ) -> Iterator[dict[int, list[Completion]]]:
        """A sample that is refused or stays empty has no tokens and is not `finished`."""

        options = {"max_tokens": decoding.max_new_tokens, "temperature": decoding.temperature}

        def sample(prompt: Messages, number: int) -> Completion:
            try:
                return self._ask(prompt, seed=int(fingerprint(decoding.seed, number), 16) % 2**31, **options)
            except _RefusedError as error:
                logger.warning("%s. The question starts %r.", error, prompt[-1]["content"][:40])
                return _EMPTY

        def complete(index: int) -> tuple[int, list[Completion]]:
            # One call a sample, as some servers ignore `n`.
            return index, [sample(requests[index].prompt, number) for number in range(requests[index].num_samples)]

        batch: dict[int, list[Completion]] = {}
        saved_at, unanswered = time.monotonic(), 0
        # Unlike an executor's, this pool's threads do not hold up Ctrl-C until their calls return.
        with ThreadPool(self._concurrency) as pool:
            try:
                for index, completions in pool.imap_unordered(complete, range(len(requests))[share]):
                    batch[index] = [self._counted(completion) for completion in completions]
                    if _EMPTY in completions:
                        # The fault may be this question's, or the server's.
                        if unanswered % _UNANSWERED_BETWEEN_CHECKS == 0 and self._ask(_CHECK, **options) == _EMPTY:
                            raise InputError(f"The server gives only empty replies from {self.name!r}. Check its log.")
                        unanswered += 1
                    if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                        ready, batch, saved_at = batch, {}, time.monotonic()
                        yield ready
            except (InputError, KeyboardInterrupt) as stop:
                yield batch  # What was paid for is saved first.
                raise stop
        if unanswered:
            logger.warning("%r left %d prompts without an answer. They count as wrong.", self.name, unanswered)
        yield batch

    def route(self, questions: Sequence[str]) -> list[str]:
        tokens = depth_token_ids(self.tokenizer).tolist()
        depths = {self.tokenizer.decode([token]).strip(): depth for token, depth in zip(tokens, DEPTHS, strict=True)}
        # The router only ranks these three tokens among themselves. An equal bias lifts them over all others.
        bias = dict.fromkeys(map(str, tokens), 100)

        def ask(question: str) -> str:
            reply = self._ask(build_prompt(question, ROUTING), max_tokens=1, temperature=0, logit_bias=bias)
            word = THINK_TAG.sub("", reply.text).strip()
            if word not in depths:
                raise InputError(f"The served router {self.name!r} said {word!r}. The server must honour `logit_bias`.")
            return depths[word]

        with ThreadPool(self._concurrency) as pool:
            return list(pool.imap(ask, questions))

    def _counted(self, completion: Completion) -> Completion:
        tokens = len(self.tokenizer.encode(completion.text, add_special_tokens=False))
        return completion._replace(num_tokens=tokens + completion.finished)

    def _ask(self, prompt: Messages, **options: Any) -> Completion:
        for pause in _PAUSES:
            time.sleep(pause)
            choice = next(iter(getattr(self._call(prompt, options), "choices", None) or ()), None)
            message = getattr(choice, "message", None)
            # vLLM, llama-server and DeepSeek take the think block out of the reply.
            thinking = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
            reply = getattr(message, "content", None) or ""
            if choice and (thinking or reply.strip()):
                text = with_thinking(thinking, reply)
                return Completion(text, 0, choice.finish_reason not in ("length", "content_filter"))
        return _EMPTY

    def _call(self, prompt: Any, options: dict[str, Any]) -> Any:
        from openai import APIError, BadRequestError

        try:
            return self._client.chat.completions.create(model=self.name, messages=prompt, **options)
        except JSONDecodeError:
            return None
        except APIError as error:
            cause = str(error).replace(self._client.api_key, "[key]")
            kind = _RefusedError if isinstance(error, BadRequestError) else InputError
            raise kind(f"The server gave no answer from {self.name!r}: {cause}") from None
