"""How much each row counts in the loss."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from hab_trainer.method.pruning import PruningUnit, protected_tokens
from hab_trainer.method.trace import Trace
from hab_trainer.text.effort import rows_per_trace
from hab_trainer.trainer.configs import BudgetConfig
from hab_trainer.trainer.rows import Rows


def with_weights(dataset: Rows, args: BudgetConfig) -> Rows:
    """A row weighs the tokens that it keeps at the target, as a step's total is needed before any row is pruned.

    If rows counted alike, a token of a short reply would count for more, and the model would learn to rush.
    A row's other effort weighs the same, so that a longer reply does not swamp that of the bare question.
    """
    if args.quality_reduction == "sum":
        return dataset.map(lambda _: {"weight": 1.0})
    copies = rows_per_trace(args.effort)
    weigh = partial(_weigh, args.pruning_unit, args.target_retention or 1, copies)
    # In one process, as several could part a row from its other effort.
    return dataset.map(weigh, batched=True, batch_size=100 * copies)


def _weigh(unit: PruningUnit, target: float, copies: int, batch: Mapping[str, list[Any]]) -> dict[str, list[float]]:
    rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
    traces = map(Trace.from_row, rows[::copies])
    kept = [float(max(protected_tokens(trace, unit).sum(), target * trace.is_reply.sum())) for trace in traces]
    return {"weight": [tokens for tokens in kept for _ in range(copies)]}
