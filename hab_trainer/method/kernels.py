"""Quicker linear layers for decoding in float32 on AMD processors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeGuard

import torch
from torch import Tensor, nn

# With more rows than this, copying to and from oneDNN's layout takes up the gain.
_MOST_ROWS = 256


class LinearKernels:
    """torch multiplies with MKL, which on these processors takes up to 1.8 times as long as oneDNN for a few rows."""

    def __init__(self, model: nn.Module) -> None:
        layers = list(filter(_is_plain_on_cpu, model.modules()))
        can_switch = layers and torch.backends.mkldnn.is_available() and not torch.is_autocast_enabled("cpu")
        self._layers = layers if can_switch and "AMD" in torch.cpu.get_capabilities()["cpu_name"] else []

    @contextmanager
    def for_rows(self, rows: int) -> Iterator[None]:
        layers = self._layers if rows <= _MOST_ROWS else []
        for layer in layers:
            vars(layer)["forward"] = partial(_linear, layer)
        try:
            yield
        finally:
            for layer in layers:
                vars(layer).pop("forward", None)


def _is_plain_on_cpu(layer: nn.Module) -> TypeGuard[nn.Linear]:
    """accelerate gives offloaded layers a `forward` of their own."""
    if type(layer) is not nn.Linear or "forward" in vars(layer):
        return False
    return type(layer.weight) is nn.Parameter and layer.weight.is_cpu and layer.weight.dtype == torch.float32


def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    # ZeRO-3 replaces `functional.linear`, for good, with one that knows no other layout.
    return torch.ops.aten.linear(inputs.to_mkldnn(), layer.weight, layer.bias).to_dense()
