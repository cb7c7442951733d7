"""Trains each scenario on however many processes were launched. Usage: MODEL OUTPUT MODE"""

import json
import os
import sys
from pathlib import Path

from hab_trainer import BudgetConfig, BudgetTrainer, RouterConfig, RouterTrainer
from tests import toy

REENTRANT = {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}}
SCENARIOS = {
    "router": {},
    "budget": {"activation_checkpointing": True},
    "resumed": {"activation_checkpointing": True},
    "every_step": {"fisher_refresh": "step", "pruning_unit": "token"},
    "reentrant": REENTRANT,
    "reentrant_every_step": {**REENTRANT, "fisher_refresh": "step"},
    "whole_model": {"learning_rate": 1e-3},
}


def deepspeed_config(mode):
    config = json.loads(Path("ds_configs", {"zero1": "zero2"}.get(mode, mode)).with_suffix(".json").read_text())
    config["zero_optimization"]["stage"] = int(mode[4])
    if mode == "zero3":
        # Or the toy model's weights would all be small enough to stay whole on each rank.
        config["zero_optimization"]["stage3_param_persistence_threshold"] = 0
    return config


def train(model, output, mode, name):
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    fields = toy.settings(
        output / name,
        per_device_train_batch_size=4 // ranks,
        per_device_eval_batch_size=4 // ranks,
        gradient_accumulation_steps=2,
        # Adam with its usual epsilon turns rounding noise in a gradient near zero into a whole step.
        adam_epsilon=1e-4,
        save_strategy="steps",
        save_steps=2,
        max_steps=5,
        deepspeed=deepspeed_config(mode) if mode.startswith("zero") else None,
        **SCENARIOS[name],
    )
    peft_config = None if name == "whole_model" else toy.lora()
    if name == "router":
        data = {"train_dataset": toy.depths(24), "eval_dataset": toy.depths(7, seed=9)}
        trainer = RouterTrainer(model, RouterConfig(**fields), peft_config=peft_config, **data)
    else:
        data = {"train_dataset": toy.traces(24), "eval_dataset": toy.traces(7, seed=9)}
        trainer = BudgetTrainer(model, BudgetConfig(**fields), peft_config=peft_config, **data)
    # Step 4 is inside the second epoch, whose order of rows must be found again.
    trainer.train(resume_from_checkpoint=str(output / "budget/checkpoint-4") if name == "resumed" else None)
    metrics = trainer.evaluate()
    trainer.save_model()
    if trainer.is_world_process_zero():
        wrapped = trainer.model_wrapped
        facts = {
            "world_size": trainer.accelerator.num_processes,
            "wrapper": type(wrapped).__name__,
            "stage": wrapped.zero_optimization_stage() if trainer.is_deepspeed_enabled else None,
            "steps": [entry for entry in trainer.state.log_history if "grad_norm" in entry],
            "evaluation": metrics,
        }
        (output / name / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    for scenario in SCENARIOS:
        train(sys.argv[1], Path(sys.argv[2]), sys.argv[3], scenario)
