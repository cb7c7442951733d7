"""Both trainers beside `SFTTrainer`. All that follows loading the model is timed: preparing, scoring, training."""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from benchmarks.speed.inputs import Model
from benchmarks.speed.measuring import Work, fastest, measure, report
from hab_trainer import BudgetConfig, BudgetTrainer, RouterTrainer
from hab_trainer.method.loading import has_fast_bf16, must_use_cpu, processes
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.prompts import ROUTING, build_prompt

Row = dict[str, Any]


def chat(question: str, reply: str, instruction: str | None = None) -> Row:
    return {"prompt": build_prompt(question, instruction), "completion": [{"role": "assistant", "content": reply}]}


def training(trainer_class: type, model: Model, rows: list[Row], changes: dict[str, Any], batch_size: int) -> Work:
    weights, tokenizer = model.load()
    lora = LoraConfig(
        r=16, lora_alpha=32, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"], task_type="CAUSAL_LM"
    )
    hardware = {"use_cpu": must_use_cpu(), "bf16": has_fast_bf16(processes().device)}
    settings = {"per_device_train_batch_size": batch_size, "max_length": None, "save_strategy": "no", **hardware}

    def train() -> float | None:
        with TemporaryDirectory() as scratch:
            args = getattr(trainer_class, "config_class", SFTConfig)(scratch, **settings, **changes)
            data = Dataset.from_list(rows)
            trainer = trainer_class(weights, args, train_dataset=data, processing_class=tokenizer, peft_config=lora)
            trainer.train()
        return trainer.state.log_history[-1].get("retention_reached")

    return train


def literal_choices() -> dict[str, Any]:
    """The recipe's choices of method. There is no router to start from."""
    recipe = yaml.safe_load((Path(__file__).parents[2] / "examples/recipes/paper.yaml").read_bytes())
    method = {own.name for own in fields(BudgetConfig)} - {own.name for own in fields(SFTConfig)}
    return {name: recipe[name] for name in method & recipe.keys() - {"start_from_router"}}


def compare_budget(label: str, model: Model, traces: Sequence[tuple[str, str]], batch_sizes: Sequence[int]) -> None:
    rows = [chat(*trace) for trace in traces]
    ours = measure(partial(training, BudgetTrainer, model, rows, {}), batch_sizes)
    stock = measure(partial(training, SFTTrainer, model, rows, {}), batch_sizes)
    report(f"BudgetTrainer / SFTTrainer, {label}", ours, stock, retention_reached=ours[0].result)
    # It runs whole traces, as the stock trainer does, so the same batch size suits it.
    literal = measure(partial(training, BudgetTrainer, model, rows, literal_choices()), [fastest(stock).batch_size])
    report(f"BudgetTrainer / the literal algorithm, {label}", ours, literal)


def compare_router(label: str, model: Model, questions: Sequence[str], batch_sizes: Sequence[int]) -> None:
    depths = [{"prompt": question, "depth": DEPTHS[row % len(DEPTHS)]} for row, question in enumerate(questions)]
    chats = [chat(row["prompt"], row["depth"], ROUTING) for row in depths]
    ours = measure(partial(training, RouterTrainer, model, depths, {"num_train_epochs": 1}), batch_sizes)
    stock = measure(partial(training, SFTTrainer, model, chats, {"num_train_epochs": 1}), batch_sizes)
    report(f"RouterTrainer / SFTTrainer, {label}", ours, stock)


def compare_memory(label: str, model: Model, traces: Sequence[tuple[str, str]]) -> None:
    rows, one_step = [chat(*trace) for trace in traces], {"num_train_epochs": 1}
    ours, stock = (measure(partial(training, side, model, rows, one_step), [1]) for side in (BudgetTrainer, SFTTrainer))
    report(f"one step of BudgetTrainer / SFTTrainer, {label}", ours, stock)
