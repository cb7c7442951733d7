"""What pruning does to given solutions, without training."""

from collections.abc import Iterator
from itertools import groupby, islice
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from safetensors.torch import load_file
from torch import nn
from transformers import PreTrainedTokenizerBase

from hab_trainer.data.reading import read_rows
from hab_trainer.errors import InputError
from hab_trainer.method.batch import Batch, Pruner
from hab_trainer.method.budgeter import Budgeter
from hab_trainer.method.forward import Predictor
from hab_trainer.method.loading import load_model, load_tokenizer
from hab_trainer.method.pruning import PruningUnit
from hab_trainer.method.saved import BUDGETER_FILE, SavedConfig, locate
from hab_trainer.method.scoring import score_traces
from hab_trainer.method.splicing import Splicer
from hab_trainer.method.trace import Ints, Trace
from hab_trainer.trainer.budget import BudgetTrainer
from hab_trainer.trainer.configs import BudgetConfig
from hab_trainer.trainer.traces import as_served


def inspect_rows(
    model: str, dataset: str, retention: float, unit: PruningUnit, limit: int | None, prune_reply: bool = False
) -> Iterator[dict[str, Any]]:
    """Each row's `original` and `pruned` reply, the `retention` reached, and its `steps`.

    A trained model's head shares the retention among the steps. With any other model each step is asked for the same.
    """
    chats = Dataset.from_list(list(islice(_chats(dataset), limit)))
    with TemporaryDirectory() as scratch:
        args = BudgetConfig(
            scratch, max_dropped_share=0, target_retention=retention, pruning_unit=unit, prune_reply=prune_reply
        )
        tokenizer, folder = load_tokenizer(model), locate(model, with_weights=False)
        saved = SavedConfig.load(folder)
        # Training scored its traces with the base model.
        scorer = load_model(saved.base_model if saved else model).requires_grad_(False)
        trainer = BudgetTrainer(scorer, args, train_dataset=chats, processing_class=tokenizer)
    scorer.activation_checkpointing_enable()
    if saved and saved.kind == "budget":
        trainer.budgeter.load_state_dict(load_file(locate(model) / BUDGETER_FILE))
    for row in trainer.train_dataset:
        yield inspect_trace(scorer, tokenizer, trainer.budgeter, Trace.from_row(row), retention, unit)


def _chats(dataset: str) -> Iterator[dict[str, Any]]:
    name, rows = read_rows(dataset)
    for number, row in rows:
        if not (row.get("messages") or (row.get("prompt") and row.get("completion"))):
            raise InputError(
                f'{name}, row {number}: needs "prompt" and "completion", or "messages". It has text in '
                f"{', '.join(repr(column) for column in row if row[column])}."
            )
        turns = as_served({column: value for column, value in row.items() if value}, None).values()
        yield {"messages": [turn for column in turns for turn in column]}


@torch.no_grad()
def inspect_trace(
    scorer: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    budgeter: Budgeter,
    trace: Trace,
    target: float,
    unit: PruningUnit,
) -> dict[str, Any]:
    batch = Batch([trace], score_traces(scorer, [trace], Predictor()), budgeter.head.weight.device)
    difficulty = budgeter.head(batch.states, batch.mask)
    retention = torch.sigmoid(budgeter.allocator.scale * difficulty + torch.tensor(target).logit())
    splicer = Splicer(tokenizer)
    (example,) = Pruner(splicer, unit)(batch, retention).examples
    keep = np.isin(np.arange(len(trace.input_ids)), example.origins)

    def text(ids: Ints) -> str:
        return splicer.decode(ids.tolist())

    # The token that closes a turn is trained on, but is no part of the reply's text.
    closing = np.isin(trace.input_ids, list(tokenizer.added_tokens_decoder))
    shown = trace.is_reply & ~(closing & np.append(~trace.is_reply[1:], True))
    lengths, kept = trace.per_step(), trace.per_step(keep)
    steps = []
    for step, length in enumerate(lengths):
        runs = groupby(np.flatnonzero(shown & (trace.step == step)), key=lambda place: bool(keep[place]))
        steps.append(
            {
                "perplexity": float(batch.perplexity[0, step]),
                "retention_asked": float(retention[0, step]),
                "retention": kept[step] / length,
                "spans": [{"text": text(trace.input_ids[list(run)]), "kept": stays} for stays, run in runs],
            }
        )
    return {
        "original": text(trace.input_ids[shown]),
        "pruned": text(example.targets[shown[example.origins]]),
        "retention": kept.sum() / lengths.sum(),
        "steps": steps,
    }
