"""An order of rows that a resumed run finds again."""

import torch
from transformers.trainer_pt_utils import LengthGroupedSampler


class SeededLengthGroupedSampler(LengthGroupedSampler):
    """The stock one draws from the global generator, so a resumed epoch would repeat some rows and skip others."""

    def __init__(self, stock: LengthGroupedSampler, seed: int) -> None:
        super().__init__(stock.batch_size, lengths=stock.lengths)
        self._seed = seed
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.generator = torch.Generator().manual_seed(self._seed + epoch)
