"""A tokenized example with its steps marked, and the model input that is made from one."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
CONTEXT = -1
IGNORED = -100  # The label of a token that is not trained on.


class Example(NamedTuple):
    """A model input, with the tokens to predict from it."""

    input_ids: Ints
    positions: Ints  # For each target, the position whose hidden state predicts it.
    targets: Ints
    origins: Ints  # For each target, its place in the unpruned trace.


@dataclass(frozen=True)
class Trace:
    """One entry a token in each array. Prompt tokens have step `CONTEXT`, and are neither pruned nor trained on."""

    input_ids: Ints
    step: Ints
    sentence: Ints
    word: Ints
    hold: Ints

    @classmethod
    def from_row(cls, row: Mapping[str, Sequence[int]]) -> Self:
        return cls(*(np.asarray(row[column], dtype=np.int64) for column in TRACE_COLUMNS))

    @property
    def is_reply(self) -> Mask:
        return self.step != CONTEXT

    @property
    def key(self) -> str:
        return hashlib.sha256(self.input_ids.tobytes() + self.step.tobytes()).hexdigest()[:32]

    def per_step(self, values: NDArray[np.generic] | None = None) -> NDArray[np.float64]:
        """The sum of a per-token quantity over each step; by default, the steps' lengths."""
        weights = None if values is None else values[self.is_reply].astype(np.float64)
        return np.bincount(self.step[self.is_reply], weights).astype(np.float64)

    def example(self, input_ids: Ints, sources: Ints, predict_all: bool = False) -> Example:
        """Targets for a pruned copy whose tokens came from the places `sources`.

        They are its own reply tokens or, with `predict_all`, every token of the unpruned reply (Eq. 6 as printed).
        """
        if predict_all:
            origins = np.flatnonzero(self.is_reply)
            return Example(input_ids, np.searchsorted(sources, origins) - 1, self.input_ids[origins], origins)
        places = np.flatnonzero(self.is_reply[sources])
        return Example(input_ids, places - 1, input_ids[places], sources[places])

    def unpruned(self) -> Example:
        return self.example(self.input_ids, np.arange(len(self.input_ids)))


TRACE_COLUMNS = [field.name for field in fields(Trace)]
