"""Rows that are decoded together. They can leave when they finish, and join other rows when few are left."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Any, Self

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from hab_trainer.errors import InputError
from hab_trainer.method.cache import CACHE_GROWTH, RoomyLayer
from hab_trainer.method.kernels import LinearKernels
from hab_trainer.method.prefixes import like_lengths, passes

_MOST_READ = 8192  # Tokens in one pass, over all rows. Their activations can take more memory than their cache.


class Cohort:
    """The cache of a batch of prompts, each `repeats` times, and the `logits` of every row's next token.

    Prompts are read with the least padding if the longest come first.
    """

    def __init__(self, model: PreTrainedModel, prompts: Sequence[list[int]], repeats: Sequence[int]) -> None:
        self._model, self._kernels = model, LinearKernels(model)
        self._cache = DynamicCache(config=model.config)
        self._cache.layers = [RoomyLayer() if type(layer) is DynamicLayer else layer for layer in self._cache.layers]
        # A sliding window or a recurrent state would take padding for text.
        self.can_join = all(isinstance(layer, RoomyLayer) for layer in self._cache.layers)
        # Gaps inside a row need positions that are given by number and never change.
        self.can_skip = self.can_join and bool(_rope(model)) and len(cache_limits(model)) == 1
        own, *others = like_lengths(prompts) if self.can_join else [slice(None)]
        self._read(prompts[own], repeats[own])
        if others:
            self.join([type(self)(model, prompts[group], repeats[group]) for group in others])

    def _read(self, prompts: Sequence[list[int]], repeats: Sequence[int]) -> None:
        self._mask = torch.ones(1, 0, dtype=torch.bool, device=self._model.device)
        is_plain = all(type(layer) in (RoomyLayer, DynamicSlidingWindowLayer) for layer in self._cache.layers)
        in_pieces = is_plain and len(cache_limits(self._model)) == 1
        # What prompts start with, be it the system prompt or a question, runs once for all of them.
        can_share = self.can_skip and len(prompts) > 1
        for number, (tokens, parents) in enumerate(passes(prompts) if can_share else [(list(prompts), [])]):
            if number:
                self.select(parents)
            else:
                self._mask = self._mask.expand(len(tokens), 0)
            width = max(map(len, tokens))
            piece = max(_MOST_READ // len(tokens), 1) if in_pieces else width
            for left in range(width, 0, -piece):
                self.feed([row[-left : max(len(row) - left + piece, 0)] for row in tokens])
        self.select([row for row, count in enumerate(repeats) for _ in range(count)])

    @property
    def width(self) -> int:
        """The tokens that each row's cache may take up, with its padding and its room to grow."""
        return self._mask.shape[1] + CACHE_GROWTH

    @property
    def size(self) -> int:
        return len(self._mask) * self.width

    def cache_bytes(self) -> Counter[torch.device]:
        held: Counter[torch.device] = Counter()
        for state in (getattr(layer, kind, None) for layer in self._cache.layers for kind in ("keys", "values")):
            if state is not None and state.numel():
                held[state.device] += state.nbytes
        return held

    def feed(self, tokens: Sequence[Sequence[int]], last: int = 1) -> Tensor:
        """Add these tokens to each row. Returns the logits after each of the `last` ones."""
        width = max(map(len, tokens))
        padded = torch.tensor([[-1] * (width - len(row)) + list(row) for row in tokens], device=self._mask.device)
        self._mask = torch.cat([self._mask, padded >= 0], dim=1)
        with self._kernels.for_rows(padded.numel()):
            output = self._model(
                input_ids=padded.clamp(min=0),
                attention_mask=self._mask,
                position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -width:],
                cache=self._cache,
                use_cache=True,
                logits_to_keep=last,
            )
        if getattr(output, "cache", None) is None:
            raise InputError(f"Cannot generate with {self._model.config.model_type}: it ignores transformers' cache.")
        self.logits: Tensor = output.logits[:, -1]
        return output.logits[:, -last:]

    def take_back(self, counts: Sequence[int], logits: Tensor) -> None:
        """Forget each row's latest tokens, which needs `can_skip`. `logits` are those that `feed` gave for them."""
        wrong, width = torch.tensor(counts, device=self._mask.device), self._mask.shape[1]
        # What all rows forget leaves the cache. The rest stays as a gap.
        kept = width - min(counts)
        self._cache.crop(-min(counts))
        self._mask = self._mask[:, :kept] & (torch.arange(kept, device=wrong.device) < width - wrong[:, None])
        self.logits = logits[torch.arange(len(counts)), -1 - wrong.to(logits.device)]

    def select(self, rows: Sequence[int]) -> None:
        """Go on with these rows. Those that stay in their place cost nothing."""
        indices = torch.tensor(rows, device=self._mask.device)
        self._mask, self.logits = self._mask[indices], self.logits[indices.to(self.logits.device)]
        self._cache.reorder_cache(indices)

    def join(self, others: Sequence[Self]) -> None:
        """Take in the rows of `others` after our own, and free the room that rows have left."""
        cohorts = [self, *others]
        width = max(int(cohort._mask.sum(1).max()) for cohort in cohorts)
        masks = [torch.nn.functional.pad(cohort._mask, (width, 0)) for cohort in cohorts]
        # Each row's tokens move to the right edge, so padding between them goes.
        places = [mask.byte().argsort(dim=1, stable=True)[:, -width:] for mask in masks]
        sources = [(row_places - width).clamp(min=0) for row_places in places]
        self._mask = torch.cat([mask.gather(1, row_places) for mask, row_places in zip(masks, places, strict=True)])
        self.logits = torch.cat([cohort.logits for cohort in cohorts])
        for layers in zip(*(cohort._cache.layers for cohort in cohorts), strict=True):
            layers[0].gather(layers, sources)


def cache_limits(model: PreTrainedModel) -> list[float]:
    """The lengths past which a row must be read anew. LongRoPE models then change the frequencies of all positions."""
    rope = _rope(model)
    return [rope["original_max_position_embeddings"], inf] if rope.get("rope_type") == "longrope" else [inf]


def _rope(model: PreTrainedModel) -> dict[str, Any]:
    return getattr(model.config.get_text_config(), "rope_parameters", None) or {}
