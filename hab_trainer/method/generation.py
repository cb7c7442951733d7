"""Complete prompts with a local model, spending nothing on rows that have finished."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel, PreTrainedTokenizerBase
from transformers.cache_utils import DynamicLayer
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id
from trl.trainer.utils import pad

from hab_trainer.errors import InputError
from hab_trainer.method.loading import load_model, load_tokenizer
from hab_trainer.storage import fingerprint
from hab_trainer.text.prompts import Messages

# Dropping rows copies the cache, so it waits until this share of the batch has finished.
_DROP_SHARE = 1 / 8
_CACHE_GROWTH = 64
_TOP_K = 50
MAX_NEW_TOKENS = 1024
EVERYTHING = slice(None)


class Request(NamedTuple):
    prompt: Messages
    num_samples: int = 1


class Completion(NamedTuple):
    text: str
    num_tokens: int  # Every generated token, the end-of-turn token included.
    finished: bool  # False if it was cut off at the token cap.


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
        """Yield each batch as it finishes: the completions of its requests, by index. `share` picks the batches."""


def encode_prompts(tokenizer: PreTrainedTokenizerBase, prompts: Sequence[Messages]) -> list[list[int]]:
    if not prompts:
        return []
    return tokenizer.apply_chat_template(list(prompts), add_generation_prompt=True, return_dict=False)


class LocalSampler:
    """Completes requests with a model in this process, `batch_size` rows at a time."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, batch_size: int = 128) -> None:
        if batch_size < 1:
            raise InputError(f"`batch_size` must be at least 1, got {batch_size}.")
        self.model = model
        self.tokenizer = tokenizer
        self.batch_size = batch_size
        configured = model.generation_config.eos_token_id
        stops = configured if isinstance(configured, list) else [configured]
        stops = [*stops, tokenizer.eos_token_id, get_chat_template_end_of_turn_token_id(tokenizer)]
        self._stop_ids = {stop for stop in stops if stop is not None}

    def stream(
        self, requests: Sequence[Request], decoding: Decoding, share: slice = EVERYTHING
    ) -> Iterator[dict[int, list[Completion]]]:
        prompts = encode_prompts(self.tokenizer, [request.prompt for request in requests])
        context = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        for request, prompt in zip(requests, prompts, strict=True):
            if context and len(prompt) >= context:
                raise InputError(
                    f"The question that starts {request.prompt[-1]['content'][:40]!r} takes {len(prompt)} tokens, "
                    f"and the model reads at most {context}. Shorten or remove it."
                )
        for batch in list(self._batches(requests, prompts))[share]:
            repeats = [requests[index].num_samples for index in batch]
            rows = iter(self._decode([prompts[index] for index in batch], repeats, decoding))
            yield {
                index: [self._completion(next(rows)) for _ in range(count)]
                for index, count in zip(batch, repeats, strict=True)
            }

    def _batches(self, requests: Sequence[Request], prompts: list[list[int]]) -> Iterator[list[int]]:
        batch: list[int] = []
        rows = 0
        # Like lengths need little padding, and with the longest first a lack of memory shows at once.
        for index in sorted(range(len(prompts)), key=lambda index: -len(prompts[index])):
            if batch and rows + requests[index].num_samples > self.batch_size:
                yield batch
                batch, rows = [], 0
            batch.append(index)
            rows += requests[index].num_samples
        if batch:
            yield batch

    @torch.inference_mode()
    def _decode(self, prompts: list[list[int]], repeats: list[int], decoding: Decoding) -> list[list[int]]:
        device = self.model.device
        generator = torch.Generator(device).manual_seed(int(fingerprint(decoding.seed, prompts), 16))
        input_ids = pad([torch.tensor(prompt) for prompt in prompts], padding_side="left").to(device)
        mask = pad([torch.ones(len(prompt), dtype=torch.bool) for prompt in prompts], padding_side="left").to(device)
        cache = DynamicCache(config=self.model.config)
        cache.layers = [_RoomyLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]

        def next_logits(input_ids: Tensor, mask: Tensor) -> Tensor:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
            inputs = {"input_ids": input_ids, "attention_mask": mask, "position_ids": positions}
            return self.model(**inputs, cache=cache, use_cache=True, logits_to_keep=1).logits[:, -1]

        # Each prompt runs once, and its samples start from copies of its cache.
        copies = torch.arange(len(prompts)).repeat_interleave(torch.tensor(repeats)).to(device)
        logits, mask = next_logits(input_ids, mask)[copies], mask[copies]
        cache.reorder_cache(copies)
        outputs: list[list[int]] = [[] for _ in range(len(copies))]
        running = outputs
        for length in range(1, decoding.max_new_tokens + 1):
            tokens = _choose(logits, decoding.temperature, generator)
            for output, token in zip(running, tokens.tolist(), strict=True):
                if not self._has_stopped(output):
                    output.append(token)
            unfinished = [row for row, output in enumerate(running) if not self._has_stopped(output)]
            if not unfinished or length == decoding.max_new_tokens:
                break
            if len(unfinished) <= len(running) * (1 - _DROP_SHARE):
                rows = torch.tensor(unfinished, device=device)
                running, tokens, mask = [running[row] for row in unfinished], tokens[rows], mask[rows]
                cache.reorder_cache(rows)
            mask = torch.nn.functional.pad(mask, (0, 1), value=True)
            logits = next_logits(tokens[:, None], mask)
        return outputs

    def _has_stopped(self, output: list[int]) -> bool:
        return bool(output) and output[-1] in self._stop_ids

    def _completion(self, output: list[int]) -> Completion:
        finished = self._has_stopped(output)
        # Special tokens stay, because some tokenizers count the think tags among them.
        return Completion(self.tokenizer.decode(output[:-1] if finished else output), len(output), finished)


def load_sampler(name: str, init_kwargs: Mapping[str, Any], batch_size: int) -> LocalSampler:
    tokenizer = load_tokenizer(name, init_kwargs)
    return LocalSampler(load_model(name, init_kwargs), tokenizer, batch_size)


def _choose(logits: Tensor, temperature: float, generator: torch.Generator) -> Tensor:
    if temperature == 0:
        return logits.argmax(-1)
    top, tokens = logits.topk(min(_TOP_K, logits.shape[-1]))
    picks = torch.multinomial((top.float() / temperature).softmax(-1), 1, generator=generator)
    return tokens.gather(1, picks).squeeze(1)


class _RoomyLayer(DynamicLayer):
    """A cache layer with room to grow. The stock one copies itself for every token, a quarter of a step's time."""

    keys: Tensor
    values: Tensor
    _room: list[Tensor] | None = None

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if start == 0:
            return super().update(key_states, value_states)
        end = start + key_states.shape[-2]
        if self._room is None or end > self._room[0].shape[-2]:
            spare = (0, 0, 0, end - start + _CACHE_GROWTH)
            self._room = [torch.nn.functional.pad(states, spare) for states in (self.keys, self.values)]
        self._room[0][..., start:end, :] = key_states
        self._room[1][..., start:end, :] = value_states
        self.keys, self.values = (room[..., :end, :] for room in self._room)
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        super().reorder_cache(rows)
        self._room = None
