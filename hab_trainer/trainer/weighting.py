"""How much each row counts in the loss, and the token at which its two efforts part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

from hab_trainer.method.pruning import PruningUnit, protected_tokens
from hab_trainer.method.splicing import Splicer
from hab_trainer.method.trace import NO_FORK, Trace


@dataclass(frozen=True)
class Weigher:
    """Gives a batch of outlined rows, with each one's `copies` side by side, the columns `weight` and `fork`."""

    splice: Splicer
    unit: PruningUnit
    target_retention: float
    by_length: bool
    copies: int

    def __call__(self, batch: Mapping[str, list[Any]]) -> dict[str, list[float]]:
        rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
        runs = list(batched(rows, self.copies))  # noqa: B911
        # A row's other effort weighs the same, so that a longer reply does not swamp that of the bare question.
        return {
            "weight": [weight for run in runs for weight in [self._weight(Trace.from_row(run[0]))] * len(run)],
            "fork": [fork for run in runs for fork in [self._fork(run)] * len(run)],
        }

    def _weight(self, trace: Trace) -> float:
        """The tokens that are kept at the target, as a step's total is needed before any row is pruned.

        If rows counted alike, a token of a short reply would count for more, and the model would learn to rush.
        """
        kept = max(protected_tokens(trace, self.unit).sum(), self.target_retention * trace.is_reply.sum())
        return float(kept) if self.by_length else 1.0

    def _fork(self, run: Sequence[Mapping[str, Any]]) -> int:
        """The first place where the replies differ, if low effort keeps protected text alone."""
        if len(run) == 1 or not all(row["input_ids"] for row in run):
            return NO_FORK
        pairs = zip(*map(self._reply, run), strict=False)
        return next((place for place, (one, other) in enumerate(pairs) if one != other), NO_FORK)

    def _reply(self, row: Mapping[str, Any]) -> list[int]:
        trace = Trace.from_row(row)
        keep = protected_tokens(trace, self.unit) | ~trace.is_reply | (row["restored"] > 0)
        return list(trace.example(*self.splice(trace, keep)).targets)
