"""An order of rows that keeps each one's efforts together, and that a resumed run finds again."""

import math
from collections.abc import Iterator

import torch
from torch.utils.data import RandomSampler, Sampler
from transformers.trainer_pt_utils import LengthGroupedSampler, get_length_grouped_indices


class SeededSampler(Sampler[int]):
    """Orders runs of `copies` rows as `stock` would order single ones.

    Only beside its other efforts does a row teach what its instruction changes. Grouped by length, each step would
    pull all efforts towards the one that it holds. The stock sampler also draws from the global generator, so a resumed
    epoch would repeat some rows and skip others.
    """

    def __init__(self, stock: LengthGroupedSampler | RandomSampler, copies: int, seed: int) -> None:
        self._stock, self._copies, self._seed, self._epoch = stock, copies, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._stock)

    def __iter__(self) -> Iterator[int]:
        stock, runs = self._stock, runs_of(len(self), self._copies)
        generator = torch.Generator().manual_seed(self._seed + self._epoch)
        if isinstance(stock, LengthGroupedSampler):
            lengths = [max(stock.lengths[row] for row in run) for run in runs]
            order = get_length_grouped_indices(lengths, math.ceil(stock.batch_size / self._copies), generator=generator)
        else:
            order = torch.randperm(len(runs), generator=generator).tolist()
        return (row for place in order for row in runs[place])


def runs_of(count: int, copies: int) -> list[range]:
    return [range(count)[start : start + copies] for start in range(0, count, copies)]
