"""Give some parameters a learning rate of their own, in an optimiser that already exists."""

from typing import Any

from accelerate.utils.deepspeed import DummyOptim
from torch import nn


def separate_group(optimizer: Any, scheduler: Any, parameters: list[nn.Parameter], learning_rate: float) -> None:
    """Move `parameters` to a last group without weight decay. A user's own optimiser may not have held them at all."""
    ours = set(map(id, parameters))
    group = {"params": parameters, "lr": learning_rate, "weight_decay": 0.0}
    if isinstance(optimizer, DummyOptim):
        # DeepSpeed will build the optimiser that its config names from this.
        optimizer.params = [{"params": [other for other in optimizer.params if id(other) not in ours]}, group]
        return
    if optimizer.param_groups[-1].get("separate"):
        return
    for existing in optimizer.param_groups:
        existing["params"] = [other for other in existing["params"] if id(other) not in ours]
    optimizer.add_param_group({**group, "initial_lr": learning_rate, "separate": True})
    # A user's own scheduler keeps one entry for each group.
    if hasattr(scheduler, "base_lrs"):
        scheduler.base_lrs.append(learning_rate)
    for name in ("lr_lambdas", "min_lrs"):
        if entries := getattr(scheduler, name, None):
            entries.append(entries[0])
