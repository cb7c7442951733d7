"""On held-out rows of the toy task. benchmarks/parts.py measures the same with a real model, and the head beside
a step's length and position.
"""

import random
from statistics import fmean

import pytest
import torch

from hab_trainer import HABPipeline
from tests import toy

SLOPES = {
    "measured": None,
    "flat": lambda: 0.0,
    "negative": lambda: -5.0,
    "steep": lambda: 50.0,
    "noisy": lambda: random.gauss(0, 10),
}


@pytest.mark.parametrize(
    ("slope", "target", "unit"),
    [
        *((slope, 0.6, "sentence") for slope in SLOPES),
        ("measured", 0.85, "sentence"),
        ("flat", 0.85, "sentence"),
        ("noisy", 0.3, "word"),
        ("measured", 0.1, "sentence"),
    ],
)
def test_retention_lands_on_the_target_whatever_the_slope(budget_trainer, slope, target, unit, caplog):
    parts = {"train_dataset": toy.traces(128), "eval_dataset": toy.traces(64, seed=9)}
    trainer = budget_trainer(
        parts, target_retention=target, pruning_unit=unit, max_steps=48, per_device_train_batch_size=8
    )
    if SLOPES[slope]:
        measure = trainer.probe

        def probe(*args):
            real = measure(*args)
            return real._replace(slope=torch.tensor([SLOPES[slope]() for _ in real.slope]))

        trainer.probe = probe
    trainer.train()
    held_out = trainer.evaluate()
    reachable = max(target, held_out["eval_protected_share"])
    assert held_out["eval_retention_reached"] == pytest.approx(reachable, abs=0.05)
    assert fmean(entry["retention_reached"] for entry in trainer.state.log_history[:48]) == pytest.approx(
        reachable, abs=0.05
    )
    assert ("never pruned" in caplog.text) == (target < held_out["eval_protected_share"])
    # An unreachable target must not wind the controller up until the quality loss is starved.
    assert target > 0.1 or trainer.state.log_history[47]["efficiency_weight"] < 0.6


def test_the_evaluation_loss_does_not_drift_with_the_steered_bias(budget_trainer):
    # At this target only protected text is kept, so the controller can act through b' alone.
    trainer = budget_trainer({"eval_dataset": toy.traces(8, seed=9)}, target_retention=0.05)
    weights = []
    for pressure in (0.0, 0.3):
        trainer.controller.pressure = pressure
        weights.append(trainer.evaluate()["eval_efficiency_weight"])
        assert trainer.controller.pressure == pressure
    assert weights[0] == weights[1]


def test_training_teaches_the_head_to_order_held_out_steps(budget_trainer):
    trainer = budget_trainer({"train_dataset": toy.traces(128), "eval_dataset": toy.traces(64, seed=9)}, max_steps=64)
    assert trainer.evaluate()["eval_ranking_accuracy"] == 0.5
    trainer.train()
    assert trainer.evaluate()["eval_ranking_accuracy"] > 0.7


def test_the_router_beats_the_majority_and_predicts_every_class(router_trainer, router_folder):
    held_out = toy.depths(100, seed=9)
    trainer = router_trainer({"train_dataset": toy.depths(256)}, max_steps=60, per_device_train_batch_size=16)
    trainer.train()
    metrics = trainer.evaluate(held_out)
    assert metrics["eval_accuracy"] > metrics["eval_majority_accuracy"] + 0.2
    assert min(metrics[f"eval_predicted_{depth}"] for depth in ("short", "medium", "long")) > 0.05
    served = HABPipeline.from_pretrained(router_folder, dtype="float32").route(list(held_out["prompt"]))
    assert fmean(map(str.__eq__, served, held_out["depth"], strict=True)) == pytest.approx(metrics["eval_accuracy"])
