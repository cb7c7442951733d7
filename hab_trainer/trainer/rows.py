"""Checks and batching for the tokenized rows of both trainers."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import torch
from datasets import Dataset, IterableDataset
from torch import Tensor
from trl.trainer.utils import pad

from hab_trainer.errors import InputError, name_rows
from hab_trainer.trainer.configs import HABConfig
from hab_trainer.trainer.sampler import runs_of

logger = logging.getLogger(__name__)

type Rows = Dataset | IterableDataset


def first_row(dataset: Rows, name: str) -> dict[str, Any]:
    if not isinstance(dataset, Dataset | IterableDataset):
        raise TypeError(
            f"The {name} dataset must be a `Dataset` or an `IterableDataset`, not {type(dataset).__name__}."
        )
    row = next(iter(dataset), None)
    if row is None:
        raise InputError(f"The {name} dataset is empty.")
    if "image" in row or "images" in row:
        raise InputError(f"The {name} dataset has images. HAB trains on text only.")
    return row


def drop_unusable(dataset: Rows, name: str, args: HABConfig, copies: int) -> Rows:
    """Leave out rows that are too long or have no tokens, say which, and stop if they are many.

    Each of the user's rows has become so many `copies`, side by side. A usable one stands in for another that is not.
    """

    def fault(input_ids: Sequence[int]) -> str | None:
        if args.max_length is not None and len(input_ids) > args.max_length:
            return f"longer than `max_length` ({args.max_length} tokens), and cutting would lose the answer"
        return None if input_ids else "no assistant's reply was found to train on"

    if isinstance(dataset, IterableDataset):

        def usable(input_ids: Sequence[int], index: int) -> bool:
            if reason := fault(input_ids):
                logger.warning("The %s dataset, row %d: %s. Left out.", name, index // copies + 1, reason)
            return not reason

        return dataset.filter(usable, input_columns="input_ids", with_indices=True)

    each = [fault(input_ids) for input_ids in dataset["input_ids"]]
    if not any(each):
        return dataset
    usable_copies = [[place for place in run if not each[place]] for run in runs_of(len(each), copies)]
    reasons = [None if places else each[index * copies] for index, places in enumerate(usable_copies)]
    left = dataset.select([place for places in usable_copies for place in islice(cycle(places), copies)])
    dropped = defaultdict(list)
    for number, reason in enumerate(reasons, 1):
        if reason:
            dropped[reason].append(number)
    if not dropped:
        return left
    kept = reasons.count(None)
    faults = "; ".join(f"{name_rows(numbers)}: {reason}" for reason, numbers in dropped.items())
    message = f"The {name} dataset, {faults}. That is {len(reasons) - kept} of {len(reasons)} rows"
    if not kept or len(reasons) - kept > args.max_dropped_share * len(reasons):
        raise InputError(f"{message}. Fix that, or raise `max_dropped_share` to train without them.")
    logger.warning("%s, which are left out.", message)
    return left


def collate(rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
    """Stack the rows, padding those columns that hold a value for each token."""
    columns = {column: [torch.as_tensor(row[column]) for row in rows] for column in rows[0]}
    columns["attention_mask"] = [torch.ones_like(input_ids) for input_ids in columns["input_ids"]]
    return {column: pad(values) if values[0].dim() else torch.stack(values) for column, values in columns.items()}


def unpad(inputs: Mapping[str, Tensor], column: str) -> list[list[int]]:
    lengths = inputs["attention_mask"].sum(1).tolist()
    return [values[:length] for values, length in zip(inputs[column].tolist(), lengths, strict=True)]
