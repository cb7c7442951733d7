"""Scored traces side by side, and their pruned copies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hab_trainer.method.pruning import Floats, PruningUnit, protected_tokens, select_tokens
from hab_trainer.method.scoring import Scores
from hab_trainer.method.splicing import Splicer
from hab_trainer.method.trace import Example, Mask, Trace


class Batch:
    """Per-step tensors are (batch, steps), padded, and `mask` marks the real steps."""

    def __init__(self, traces: Sequence[Trace], scores: Sequence[Scores], device: torch.device) -> None:
        self.traces = traces
        self.device = device
        self.fisher = [score.fisher.numpy() for score in scores]
        self.states = pad_sequence([score.states for score in scores], batch_first=True).to(device)
        self.perplexity = self.per_step([score.perplexity for score in scores])
        self.lengths = self.per_step([trace.per_step() for trace in traces])
        self.mask = self.lengths > 0

    def per_step(self, rows: Sequence[Tensor | Floats]) -> Tensor:
        return pad_sequence([torch.as_tensor(row).float() for row in rows], batch_first=True).to(self.device)

    def count(self, masks: Sequence[Mask]) -> Tensor:
        """How many reply tokens each mask holds."""
        counts = [(mask & trace.is_reply).sum() for trace, mask in zip(self.traces, masks, strict=True)]
        return torch.tensor(counts, dtype=torch.float32, device=self.device)


class Pruned(NamedTuple):
    keep: list[Mask]
    examples: list[Example]


@dataclass(frozen=True)
class Pruner:
    splice: Splicer
    unit: PruningUnit
    predict_all: bool = False

    def __call__(self, batch: Batch, retention: Tensor, among: Pruned | None = None) -> Pruned:
        """Prune each trace to its steps' `retention`. With `among`, the result is a part of that pruning."""
        pruned = Pruned([], [])
        for row, (trace, shares) in enumerate(zip(batch.traces, retention.detach().cpu().numpy(), strict=True)):
            allowed = among.keep[row] if among else None
            keep = select_tokens(trace, batch.fisher[row], shares[: trace.step.max() + 1], self.unit, allowed)
            # The paper's pruning cuts anywhere and mends nothing.
            kept = (trace.input_ids[keep], np.flatnonzero(keep)) if self.unit == "token" else self.splice(trace, keep)
            pruned.keep.append(keep)
            pruned.examples.append(trace.example(*kept, self.predict_all))
        return pruned

    def protected(self, batch: Batch) -> Tensor:
        return batch.count([protected_tokens(trace, self.unit) for trace in batch.traces])
