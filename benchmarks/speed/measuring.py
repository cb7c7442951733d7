"""Time and peak memory of one piece of work, in a process of its own."""

import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import torch

Work = Callable[[], Any]

# Forking saves the time of the imports, but CUDA does not survive it.
_PROCESSES = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
multiprocessing.set_forkserver_preload(["hab_trainer.run.job", "benchmarks.speed.training"])


class Cost(NamedTuple):
    seconds: float
    peak_gib: float  # Of the GPU if there is one, else of the process.
    loaded_gib: float  # The peak before the work began.
    batch_size: int
    result: Any


def measure(set_up: Callable[[int], Work], batch_sizes: Iterable[int]) -> list[Cost]:
    """`set_up` loads what is needed for a batch size, and returns the work to time."""
    costs = []
    for batch_size in batch_sizes:
        with ProcessPoolExecutor(1, _PROCESSES) as process:
            costs.append(process.submit(_measure_here, set_up, batch_size).result())
    return costs


def fastest(costs: Iterable[Cost]) -> Cost:
    return min(costs, key=lambda cost: cost.seconds)


def report(what: str, ours: Sequence[Cost], other: Sequence[Cost], **facts: Any) -> None:
    """Time is compared at each side's best batch size, and memory at equal ones, of which the worst counts."""
    pairs = [(one, two) for one in ours for two in other if one.batch_size == two.batch_size]
    ratios = {
        "time_ratio": round(fastest(ours).seconds / fastest(other).seconds, 3),
        "memory_ratio": round(max(one.peak_gib / two.peak_gib for one, two in pairs), 3),
    }
    sides = {
        name: [{key: round(value, 2) for key, value in cost._asdict().items() if key != "result"} for cost in costs]
        for name, costs in {"ours": ours, "other": other}.items()
    }
    print(json.dumps({"what": what, **ratios, **facts, **sides}), flush=True)


def _measure_here(set_up: Callable[[int], Work], batch_size: int) -> Cost:
    with redirect_stdout(sys.stderr):
        work = set_up(batch_size)
        loaded, start = _peak_gib(), time.perf_counter()
        result = work()
        peak = _peak_gib()
    return Cost(time.perf_counter() - start, peak, loaded, batch_size, result)


def _peak_gib() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        return torch.cuda.max_memory_allocated() / 2**30
    return max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 2**20
