"""How many rows can be decoded at once. Their key-value cache soon outgrows the model itself."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import inf
from weakref import WeakKeyDictionary

import psutil
import torch
from transformers import PreTrainedModel

from hab_trainer.method.cache import CACHE_GROWTH
from hab_trainer.method.cohort import Cohort
from hab_trainer.method.loading import processes

# The rest is for activations, and for the copies that a growing cache makes.
_CACHE_SHARE = 0.6
_TOKEN_BYTES: WeakKeyDictionary[PreTrainedModel, Mapping[torch.device, int]] = WeakKeyDictionary()


def cache_room(model: PreTrainedModel, rows: int) -> float:
    """The tokens, over all rows, whose cache fits in the memory that is free now. A lone row has to fit."""
    if rows < 2:
        return inf
    if model not in _TOKEN_BYTES:
        # Architectures describe their caches in too many ways, so one token is measured.
        _TOKEN_BYTES[model] = Cohort(model, [[0]], [1]).cache_bytes()
    return _CACHE_SHARE * min((free_bytes(device) / size for device, size in _TOKEN_BYTES[model].items()), default=inf)


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    return psutil.virtual_memory().available / processes().num_processes


def rows_that_fit(lengths: Sequence[int], room: float) -> int:
    """How many of the first rows fit, padded to their longest and with room to grow. At least one."""
    widths = (longest + CACHE_GROWTH for longest in accumulate(lengths, max))
    return max(sum(rows * width <= room for rows, width in enumerate(widths, 1)), 1)
