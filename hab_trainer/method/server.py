"""Complete prompts and route questions with an OpenAI-compatible server."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from transformers import PreTrainedTokenizerBase

from hab_trainer.errors import InputError
from hab_trainer.method.generation import EVERYTHING, Completion, Decoding, Request
from hab_trainer.method.routing import depth_token_ids
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.prompts import ROUTING, Messages, build_prompt

_CONCURRENT_CALLS = 32
_BATCH = 256


class ServedModel:
    """One model or adapter of the server at `base_url`. The key is `api_key`, else the variable HAB_API_KEY."""

    def __init__(self, base_url: str, name: str, api_key: str | None = None) -> None:
        # Slow to import, and local models do without it.
        from openai import OpenAI

        self.name = name
        # Left to itself, the client would send the user's OpenAI key to this server.
        self._client = OpenAI(base_url=base_url, api_key=api_key or os.environ.get("HAB_API_KEY") or "no-key")

    def stream(
        self, requests: Sequence[Request], decoding: Decoding, share: slice = EVERYTHING
    ) -> Iterator[dict[int, list[Completion]]]:
        def complete(index: int) -> list[Completion]:
            prompt, count, _ = requests[index]
            # One call a sample, as some servers ignore `n`.
            options = {"max_tokens": decoding.max_new_tokens, "temperature": decoding.temperature}
            return [self._ask(prompt, seed=decoding.seed + sample, **options) for sample in range(count)]

        ours = range(len(requests))[share]
        with ThreadPoolExecutor(_CONCURRENT_CALLS) as pool:
            for start in range(0, len(ours), _BATCH):
                batch = ours[start : start + _BATCH]
                yield dict(zip(batch, pool.map(complete, batch), strict=True))

    def route(self, tokenizer: PreTrainedTokenizerBase, questions: Sequence[str]) -> list[str]:
        tokens = depth_token_ids(tokenizer).tolist()
        depths = {tokenizer.decode([token]).strip(): depth for token, depth in zip(tokens, DEPTHS, strict=True)}
        # The router only ranks these three tokens among themselves. An equal bias lifts them over all others.
        bias = dict.fromkeys(map(str, tokens), 100)

        def ask(question: str) -> str:
            word = self._ask(build_prompt(question, ROUTING), max_tokens=1, temperature=0, logit_bias=bias).text.strip()
            if word not in depths:
                raise InputError(f"The served router {self.name!r} said {word!r}. The server must honour `logit_bias`.")
            return depths[word]

        with ThreadPoolExecutor(_CONCURRENT_CALLS) as pool:
            return list(pool.map(ask, questions))

    def _ask(self, prompt: Messages, **options: Any) -> Completion:
        from openai import APIError

        messages: Any = prompt
        try:
            reply = self._client.chat.completions.create(model=self.name, messages=messages, **options)
        except APIError as error:
            cause = str(error).replace(self._client.api_key, "[key]")
            raise InputError(f"The server gave no answer from {self.name!r}: {cause}") from None
        if not reply.choices or reply.usage is None:
            raise InputError(f"The server's answer from {self.name!r} has no `choices` or no `usage`.")
        choice = reply.choices[0]
        return Completion(choice.message.content or "", reply.usage.completion_tokens, choice.finish_reason != "length")
