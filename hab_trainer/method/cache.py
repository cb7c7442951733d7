"""A layer of the key-value cache whose rows can grow, leave and join at little cost."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

CACHE_GROWTH = 64


class RoomyLayer(DynamicLayer):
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
            spare = (0, 0, 0, end - start + CACHE_GROWTH)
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
        """Take over the rows of all `layers`. `places` gives, for each, the (rows, tokens) to take."""

        def pick(states: Tensor, row_places: Tensor) -> Tensor:
            rows = torch.arange(len(states), device=states.device)[:, None]
            return states[rows, :, row_places.to(states.device)].transpose(1, 2)

        keys = torch.cat([pick(layer.keys, taken) for layer, taken in zip(layers, places, strict=True)])
        values = torch.cat([pick(layer.values, taken) for layer, taken in zip(layers, places, strict=True)])
        for layer in layers:
            # Otherwise the whole cache would be there twice, once the last layer is gathered.
            layer.keys, layer.values, layer._room = keys.new_empty(0), values.new_empty(0), ()
        self.keys, self.values = keys, values
