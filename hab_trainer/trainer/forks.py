"""The token at which a row's two efforts part.

It alone shows what the effort's line asks for: after it, a reply goes on as it began.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor

from hab_trainer.method.trace import Example, Trace

FORK_WEIGHT = 10  # It counts as so many more tokens.


class OtherEfforts:
    """Finds a row's other effort, which may be in another batch or on another process."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, last = dataset, len(dataset) - 1
        # Rows 0 and 1 are a pair, then 2 and 3.
        self._places = {Trace.from_row(row).key: min(place ^ 1, last) for place, row in enumerate(dataset)}

    def __call__(self, traces: Sequence[Trace]) -> list[dict[str, Any]]:
        return [self._dataset[self._places[trace.key]] for trace in traces]


def fork_loss(token_losses: Sequence[Tensor], examples: Sequence[Example], others: Sequence[Example]) -> Tensor:
    """Each example's loss on its first target that the other one lacks. Zero if they are alike."""
    losses = []
    for nll, example, other in zip(token_losses, examples, others, strict=True):
        shared = min(len(example.targets), len(other.targets))
        fork = np.flatnonzero(example.targets[:shared] != other.targets[:shared])[:1]
        losses.append(nll[fork.tolist()].sum())
    return torch.stack(losses)
