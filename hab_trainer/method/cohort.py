"""Rows that are decoded together. They can leave when they finish, and join other rows when few are left."""

from collections.abc import Sequence
from math import inf
from typing import Any, Self

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer
from trl.trainer.utils import pad

from hab_trainer.errors import InputError
from hab_trainer.method.prefixes import passes

_CACHE_GROWTH = 64


class Cohort:
    """The cache of a batch of prompts, each `repeats` times, and the `logits` of every row's next token."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[list[int]], repeats: Sequence[int]) -> None:
        self._model = model
        self._cache = DynamicCache(config=model.config)
        self._cache.layers = [_RoomyLayer() if type(layer) is DynamicLayer else layer for layer in self._cache.layers]
        # A sliding window or a recurrent state would take padding for text.
        self.can_join = all(isinstance(layer, _RoomyLayer) for layer in self._cache.layers)
        self._mask = torch.ones(1, 0, dtype=torch.bool, device=model.device)
        # What prompts start with, be it the system prompt or a question, runs once for all of them.
        # That leaves padding inside the rows, which needs positions that are given by number and never change.
        by_number = _rope(model) and len(cache_limits(model)) == 1
        can_share = self.can_join and by_number and len(prompts) > 1
        for number, (tokens, parents) in enumerate(passes(prompts) if can_share else [(list(prompts), [])]):
            if number:
                self.select(parents)
            else:
                self._mask = self._mask.expand(len(tokens), 0)
            self.feed(tokens)
        self.select([row for row, count in enumerate(repeats) for _ in range(count)])

    def feed(self, tokens: Sequence[Sequence[int]]) -> None:
        """Add these tokens to each row."""
        padded = pad([torch.tensor(row) for row in tokens], -1, padding_side="left").to(self._mask.device)
        self._mask = torch.cat([self._mask, padded >= 0], dim=1)
        output = self._model(
            input_ids=padded.clamp(min=0),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -padded.shape[1] :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        if getattr(output, "cache", None) is None:
            raise InputError(f"Cannot generate with {self._model.config.model_type}: it ignores transformers' cache.")
        self.logits: Tensor = output.logits[:, -1]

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


class _RoomyLayer(DynamicLayer):
    """A cache layer with room to grow. The stock one copies itself for every token, a quarter of a step's time."""

    keys: Tensor
    values: Tensor
    _room: Sequence[Tensor] = ()

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if start == 0:
            return super().update(key_states, value_states)
        end = start + key_states.shape[-2]
        if not self._room or end > self._room[0].shape[-2]:
            spare = (0, 0, 0, end - start + _CACHE_GROWTH)
            self._room = [torch.nn.functional.pad(states, spare) for states in (self.keys, self.values)]
        self._room[0][..., start:end, :] = key_states
        self._room[1][..., start:end, :] = value_states
        self.keys, self.values = (room[..., :end, :] for room in self._room)
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        if not self._room or len(rows) > len(self.keys):
            super().reorder_cache(rows)
            self._room = ()
            return
        rows = rows.to(self.keys.device)
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for room in self._room:
            room[moved] = room[rows[moved]]
        self._room = [room[: len(rows)] for room in self._room]
        self.keys, self.values = self.keys[: len(rows)], self.values[: len(rows)]

    def gather(self, layers: Sequence[Self], places: Sequence[Tensor]) -> None:
        """Hold the rows of all `layers`. `places` gives, for each, the (rows, tokens) to take."""

        def pick(states: Tensor, row_places: Tensor) -> Tensor:
            rows = torch.arange(len(states), device=states.device)[:, None]
            return states[rows, :, row_places.to(states.device)].transpose(1, 2)

        self.keys = torch.cat([pick(layer.keys, taken) for layer, taken in zip(layers, places, strict=True)])
        self.values = torch.cat([pick(layer.values, taken) for layer, taken in zip(layers, places, strict=True)])
        self._room = ()
