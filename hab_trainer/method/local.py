"""Complete prompts with a local model, spending nothing on rows that have finished."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from math import inf
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

from hab_trainer.errors import InputError
from hab_trainer.method.cohort import Cohort, cache_limits
from hab_trainer.method.generation import EVERYTHING, Completion, Decoding, Record, Request, encode_prompts
from hab_trainer.method.guessing import guess_next
from hab_trainer.method.loading import load_model, load_tokenizer
from hab_trainer.method.memory import cache_room, rows_that_fit
from hab_trainer.method.prefixes import families
from hab_trainer.storage import fingerprint
from hab_trainer.text.steps import fewest_final_steps

# A step of a few rows costs nearly as much as a full one. So this share of a batch waits for those of other batches.
_STRAGGLERS = 1 / 3
_TOP_K = 50
_MOST_GUESSED = 128  # Tokens in one step, over all rows.
_USUAL_REPLY = 192


@dataclass
class _Sample:
    request: int
    prompt: list[int]
    # Its own, so that it comes out the same in any batch, on any process, and after a restart.
    seed: str
    to_beat: Record | None
    cap: int
    tokens: list[int] = field(default_factory=list)
    completion: Completion | None = None

    def is_open(self, longest: float) -> bool:
        return self.completion is None and len(self.prompt) + len(self.tokens) <= longest

    def likely_length(self) -> int:
        """With its prompt. A reply that is long already is expected to double, so that it is seldom read again."""
        return len(self.prompt) + min(max(2 * len(self.tokens), _USUAL_REPLY), self.cap)


class LocalSampler:
    """Completes requests with a model in this process, `batch_size` rows at a time, or as many as fit in memory."""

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
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or inf

    def stream(
        self, requests: Sequence[Request], decoding: Decoding, share: slice = EVERYTHING
    ) -> Iterator[dict[int, list[Completion]]]:
        prompts = encode_prompts(self.tokenizer, [request.prompt for request in requests])
        for request, prompt in zip(requests, prompts, strict=True):
            if len(prompt) >= self._context and not request.to_beat:
                raise InputError(
                    f"The question that starts {request.prompt[-1]['content'][:40]!r} takes {len(prompt)} tokens, "
                    f"and the model reads at most {self._context}. Shorten or remove it."
                )
        seeds = _seeds(prompts, decoding.seed)
        caps = [int(min(decoding.max_new_tokens, self._context - len(prompt))) for prompt in prompts]
        # Like lengths need little padding.
        runs = sorted(families(prompts), key=lambda run: -max(len(prompts[index]) for index in run))
        ours = {
            index: [
                _Sample(index, prompts[index], f"{seeds[index]} {n}", requests[index].to_beat, caps[index])
                for n in range(requests[index].num_samples)
            ]
            for index in [index for run in runs for index in run][share]
        }
        # The question was solved, and has no room for these further instructions.
        if unfit := [index for index in ours if caps[index] < 1]:
            yield {index: [Completion("", 0, False) for _ in ours.pop(index)] for index in unfit}
        for written in self._write_all([sample for own in ours.values() for sample in own], decoding):
            touched = {sample.request for sample in written}
            done = {index: [own.completion for own in ours[index] if own.completion] for index in sorted(touched)}
            if finished := {index: own for index, own in done.items() if len(own) == len(ours[index])}:
                yield finished

    @torch.inference_mode()
    def _write_all(self, samples: list[_Sample], decoding: Decoding) -> Iterator[list[_Sample]]:
        room = cache_room(self.model, min(len(samples), self.batch_size))
        for longest in cache_limits(self.model):
            yield from self._write([sample for sample in samples if sample.is_open(longest)], decoding, longest, room)

    def _write(
        self, samples: list[_Sample], decoding: Decoding, longest: float, room: float
    ) -> Iterator[list[_Sample]]:
        """Go through the samples a batch at a time, and yield those that each round worked on."""
        waiting: list[Cohort] = []
        stragglers: list[_Sample] = []
        queue = deque(samples)
        decode = partial(self._decode, decoding, longest, queue)
        while lengths := [sample.likely_length() for sample in islice(queue, self.batch_size)]:
            free = room - sum(cohort.size for cohort in waiting)
            batch = [queue.popleft() for _ in range(rows_that_fit(lengths, free))]
            texts = [(text, len(list(copies))) for text, copies in groupby(s.prompt + s.tokens for s in batch)]
            cohort = Cohort(self.model, *zip(*texts, strict=True))
            few = int(self.batch_size * _STRAGGLERS) if cohort.can_join and len(samples) > self.batch_size else 0
            if left := decode(cohort, batch, few, free):
                cohort.join([])
                waiting, stragglers = [*waiting, cohort], stragglers + left
            if waiting and (not queue or len(stragglers) > self.batch_size - few):
                cohort, batch = waiting.pop(0), batch + stragglers
                cohort.join(waiting)
                waiting.clear()
                if stragglers := decode(cohort, stragglers, few if queue else 0, room):
                    cohort.join([])
                    waiting.append(cohort)
            del cohort
            yield batch

    def _decode(
        self,
        decoding: Decoding,
        longest: float,
        queue: deque[_Sample],
        cohort: Cohort,
        samples: list[_Sample],
        few: int,
        room: float,
    ) -> list[_Sample]:
        """Write until at most `few` of the cohort's samples are open, and return those.

        They wait only if a whole batch of their width fits in `room`. Samples that outgrow it go to the front of
        the queue, to be read again with what they have written.
        """
        while len(samples) > (few if self.batch_size * cohort.width <= room else 0):
            if cohort.size > room:
                staying = max(int(room / cohort.width), 1)
                queue.extendleft(reversed(samples[staying:]))
                samples = samples[:staying]
                cohort.select(range(staying))
            for sample, token in zip(samples, _choose(cohort.logits, decoding.temperature, samples), strict=True):
                self._append(sample, token)
            if not (samples := _still_open(cohort, samples, longest)):
                break
            most = min(_MOST_GUESSED // len(samples), *(sample.cap - len(sample.tokens) for sample in samples))
            if guesses := guess_next((s.prompt + s.tokens for s in samples), most if cohort.can_skip else 0):
                self._check_guesses(cohort, samples, guesses, decoding)
                samples = _still_open(cohort, samples, longest)
            else:
                cohort.feed([sample.tokens[-1:] for sample in samples])
        return samples

    def _check_guesses(
        self, cohort: Cohort, samples: list[_Sample], guesses: list[list[int]], decoding: Decoding
    ) -> None:
        """Keep the guessed tokens that the model would have chosen, so that its replies stay the same."""
        width, right = len(guesses[0]), [0] * len(samples)
        logits = cohort.feed([s.tokens[-1:] + guess for s, guess in zip(samples, guesses, strict=True)], width + 1)
        for place in range(width):
            for row, token in enumerate(_choose(logits[:, place], decoding.temperature, samples)):
                if right[row] == place and token == guesses[row][place] and not samples[row].completion:
                    self._append(samples[row], token)
                    right[row] += 1
        cohort.take_back([width - count for count in right], logits)

    def _append(self, sample: _Sample, token: int) -> None:
        sample.tokens.append(token)
        stopped = token in self._stop_ids
        if stopped or len(sample.tokens) == sample.cap or self._is_beaten(sample):
            # Special tokens stay, because some tokenizers count the think tags among them.
            text = self.tokenizer.decode(sample.tokens[:-1] if stopped else sample.tokens)
            sample.completion = Completion(text, len(sample.tokens), stopped)
            sample.tokens.clear()  # They take ten times the memory of the text.

    def _is_beaten(self, sample: _Sample) -> bool:
        if sample.to_beat is None:
            return False
        excess = len(sample.tokens) - sample.to_beat.num_tokens
        # Looks come at growing intervals, so that all of them together take linear time.
        if excess < 0 or excess % max(2 ** (excess.bit_length() - 3), 4):
            return False
        steps = fewest_final_steps(self.tokenizer.decode(sample.tokens), sample.to_beat.max_words_per_step)
        return max(steps, 1) >= sample.to_beat.num_steps


def load_sampler(name: str, init_kwargs: Mapping[str, Any], batch_size: int) -> LocalSampler:
    tokenizer = load_tokenizer(name, init_kwargs)
    return LocalSampler(load_model(name, init_kwargs), tokenizer, batch_size)


def _still_open(cohort: Cohort, samples: list[_Sample], longest: float) -> list[_Sample]:
    """The others leave the cohort."""
    rows = [row for row, sample in enumerate(samples) if sample.is_open(longest)]
    if 0 < len(rows) < len(samples):
        # The last rows move into the gaps, so that few are copied.
        rows = [row if samples[row].is_open(longest) else rows.pop() for row in range(len(rows))]
        cohort.select(rows)
    return [samples[row] for row in rows]


def _seeds(prompts: Sequence[list[int]], seed: int) -> list[str]:
    """A prompt that is asked twice gets two seeds."""
    asked: Counter[str] = Counter()
    seeds = []
    for prompt in map(fingerprint, prompts):
        asked[prompt] += 1
        seeds.append(f"{seed} {prompt} {asked[prompt]}")
    return seeds


def _choose(logits: Tensor, temperature: float, samples: Sequence[_Sample]) -> list[int]:
    if temperature == 0:
        return logits.argmax(-1).tolist()
    top, tokens = logits.topk(min(_TOP_K, logits.shape[-1]))
    draws = torch.tensor([[Random(f"{s.seed} {len(s.tokens)}").random()] for s in samples], device=logits.device)
    bounds = (top.float() / temperature).softmax(-1).cumsum(-1)[:, :-1]
    return tokens.gather(1, (bounds <= draws).sum(-1, keepdim=True))[:, 0].tolist()
