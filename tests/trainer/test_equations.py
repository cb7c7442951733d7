"""The trainers' losses and gradients against tests/reference.py."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from hab_trainer import BudgetConfig
from hab_trainer.method.pruning import select_tokens
from hab_trainer.method.trace import Trace
from hab_trainer.trainer.rows import collate
from tests import reference, toy

RECIPE = yaml.safe_load(Path("examples/recipes/paper.yaml").read_text())
PAPER = {field.name: RECIPE[field.name] for field in fields(BudgetConfig) if field.name in RECIPE}
PAPER |= {"start_from_router": False, "gradient_accumulation_steps": 1}
FAST_PATHS = [{}, {"padding_free": True}, {"pad_to_multiple_of": 32}]


def randomised(trainer):
    """Zero-initialised weights would hide most of the gradient."""
    torch.manual_seed(0)
    for name, weight in trainer.model.named_parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) * (0.3 if "budgeter" in name else 0.02)
    trainer.model.train()
    return trainer


def assert_same_loss_and_gradients(trainer, rows, reference_losses):
    weights = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    fast, plain = trainer.compute_loss(trainer.model, collate(rows)), sum(reference_losses) / len(rows)
    assert fast.item() == pytest.approx(plain.item(), rel=1e-4)
    for ours, theirs in zip(torch.autograd.grad(fast, weights), torch.autograd.grad(plain, weights), strict=True):
        assert theirs.norm() > 0
        assert (ours - theirs).norm() < 2e-3 * theirs.norm()


def steps_of(row):
    return [[place for place, step in enumerate(row["step"]) if step == index] for index in range(max(row["step"]) + 1)]


@pytest.mark.parametrize("path", [*FAST_PATHS, {"checkpointing": True}], ids=str)
def test_the_paper_recipe_is_the_printed_method(budget_trainer, path):
    # A gentle slope keeps Eq. 8 off its flat ends, where a wrong slope would not show.
    changes = {name: value for name, value in path.items() if name != "checkpointing"}
    trainer = randomised(budget_trainer(**PAPER | changes | {"slope_sharpness": 0.003, "pair_epsilon": 0.1}))
    rows = trainer.train_dataset.to_list()[:3]
    plain = [
        reference.literal_loss(trainer.model, trainer.budgeter, row["input_ids"], steps_of(row), trainer.args)
        for row in rows
    ]
    if "checkpointing" in path:
        trainer.model.activation_checkpointing_enable()
    assert_same_loss_and_gradients(trainer, rows, plain)


@pytest.mark.parametrize("path", FAST_PATHS, ids=str)
def test_the_default_loss_is_the_documented_one(budget_trainer, path):
    trainer = randomised(budget_trainer(pruning_unit="token", efficiency_bias=0.3, ranking_weight=0.7, **path))
    trainer.before_training()
    rows = trainer.train_dataset.to_list()[:4]

    def plain(row):
        trace = Trace.from_row(row)

        def choose(scores, retentions, among):
            allowed = None if among is None else np.isin(np.arange(len(scores)), among)
            keep = select_tokens(trace, np.array(scores), np.array(retentions), "token", allowed)
            return np.flatnonzero(keep & trace.is_reply).tolist()

        return reference.default_loss(
            trainer.model, trainer.budgeter, row["input_ids"], steps_of(row), trainer.args, choose
        )

    lengths = np.array([sum(map(len, steps_of(row))) for row in rows])
    assert len(set(lengths)) > 1
    weighted = [float(weight) * plain(row) for weight, row in zip(lengths / lengths.mean(), rows, strict=True)]
    assert_same_loss_and_gradients(trainer, rows, weighted)


@pytest.mark.parametrize("path", FAST_PATHS, ids=str)
def test_the_router_loss_is_weighted_cross_entropy(router_trainer, path):
    trainer = randomised(router_trainer(**path))
    rows = trainer.train_dataset.to_list()
    counts = np.bincount([row["depth"] for row in rows])
    assert len(set(counts)) > 1
    tokens = trainer.processing_class.convert_tokens_to_ids(["short", "medium", "long"])
    weights = len(rows) / (3 * counts)
    plain = [
        reference.cross_entropy(
            trainer.model(torch.tensor([row["input_ids"]])).logits[0, -1, tokens], row["depth"], weights
        )
        for row in rows
    ]
    assert_same_loss_and_gradients(trainer, rows, plain)


@pytest.mark.parametrize("recipe", [{}, PAPER | {"learning_rate": 1e-2}], ids=["default", "paper"])
def test_every_trainable_part_moves(budget_trainer, recipe):
    trainer = budget_trainer(**recipe | {"weight_decay": 0.0, "max_steps": 8})
    before = toy.trainable(trainer)
    trainer.train()
    moved = {name: (weight - before[name]).abs().max() for name, weight in toy.trainable(trainer).items()}
    assert {"budgeter.head.weight", "budgeter.allocator.bias", "budgeter.allocator.log_scale"} < moved.keys()
    assert any("lora_B" in name for name in moved)
    assert min(moved.values()) > 1e-3


def test_a_row_counts_by_the_tokens_that_it_keeps_at_the_target(budget_trainer):
    trainer = budget_trainer(target_retention=0.01)
    inputs = collate(trainer.train_dataset.to_list())
    batch = trainer.scored(list(map(Trace.from_row, trainer.train_dataset)))
    kept = batch.count(trainer.pruner(batch, torch.zeros_like(batch.lengths)).keep)
    assert trainer.row_weights(inputs).tolist() == kept.tolist()
    assert list(budget_trainer(target_retention=1.0).train_dataset["weight"]) == batch.lengths.sum(1).tolist()
    dial = budget_trainer(target_retention=0.01, effort="low")
    assert dial.row_weights(collate(dial.train_dataset.to_list())).tolist() == kept.repeat_interleave(2).tolist()


def test_the_empty_step_at_the_end_of_a_stream_has_a_weight_that_can_be_averaged(either_trainer):
    assert either_trainer()._get_num_items_in_batch([], torch.device("cpu")).is_floating_point()
