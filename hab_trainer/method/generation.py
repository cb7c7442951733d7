"""What a sampler is asked and what it answers, be it a local model or a server."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from hab_trainer.errors import InputError
from hab_trainer.text.prompts import Messages, build_prompt, opening_of
from hab_trainer.text.thinking import OPEN, THINK_TAG, opens_thinking

MAX_NEW_TOKENS = 1024
MAX_THINKING_TOKENS = 16384
EVERYTHING = slice(None)


class Record(NamedTuple):
    """The fewest tokens and the fewest steps of any correct sample of a problem so far."""

    num_tokens: int
    num_steps: int
    max_words_per_step: int  # What the steps were counted with.


class Request(NamedTuple):
    prompt: Messages
    num_samples: int = 1
    to_beat: Record | None = None  # A sampler may cut off a sample that can beat neither figure any more.


class Completion(NamedTuple):
    text: str
    num_tokens: int  # Every generated token, the end-of-turn token included.
    finished: bool  # False if it was cut off: at the token cap, at the end of the model's context, or once beaten.
    seconds: float | None = None  # Its share, by tokens, of its batch's time. None if that was not timed.


@dataclass(frozen=True)
class Decoding:
    """How to generate. A temperature of 0 is greedy; any other samples from the 50 likeliest tokens."""

    max_new_tokens: int = MAX_NEW_TOKENS
    temperature: float = 0.0
    seed: int = 42

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1:
            raise InputError(f"`max_new_tokens` must be at least 1, got {self.max_new_tokens}.")
        if self.temperature < 0:
            raise InputError(f"`temperature` cannot be negative, got {self.temperature}.")


class Sampler(Protocol):
    def stream(
        self, requests: Sequence[Request], decoding: Decoding, share: slice = EVERYTHING
    ) -> Iterator[dict[int, list[Completion]]]:
        """Yield the completions of the requests that have finished, by index. `share` picks part of the work."""


def token_cap(tokenizer: PreTrainedTokenizerBase, chosen: int | None = None) -> int:
    """The user's choice, if any. A reasoning model, known by its chat template, needs more than the usual default."""
    default = MAX_THINKING_TOKENS if THINK_TAG.search(str(tokenizer.chat_template)) else MAX_NEW_TOKENS
    return default if chosen is None else chosen


def template_opening(tokenizer: PreTrainedTokenizerBase) -> str:
    """The think tag, if the chat template writes it for the model."""
    rendered = tokenizer.apply_chat_template(build_prompt("?"), add_generation_prompt=True, tokenize=False)
    return f"{OPEN}\n" if opens_thinking(rendered) else ""


def reads_system_turns(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Some chat templates refuse one, and some drop it without a word."""
    chat = [{"role": "system", "content": "a rule to find"}, *build_prompt("?")]
    try:
        return chat[0]["content"] in tokenizer.apply_chat_template(chat, tokenize=False)
    except TemplateError:
        return False


def encode_prompts(tokenizer: PreTrainedTokenizerBase, prompts: Sequence[Messages]) -> list[list[int]]:
    if not prompts:
        return []
    # The prompts of one call are of one kind.
    begun = bool(opening_of(prompts[0]))
    return tokenizer.apply_chat_template(
        list(prompts), add_generation_prompt=not begun, continue_final_message=begun, return_dict=False
    )
