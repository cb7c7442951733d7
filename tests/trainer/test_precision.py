"""Both trainers in bf16, on whatever device there is."""

import pytest
import torch
from transformers import BitsAndBytesConfig

from hab_trainer import BudgetConfig, HABPipeline
from hab_trainer.method.loading import has_fast_bf16
from tests import toy

OPTIONS = {
    "plain": ({}, {}),
    "checkpointing": ({}, {"activation_checkpointing": True}),
    "padding_free": ({}, {"padding_free": True}),
    "whole model": ({"peft_config": None}, {}),
    "nf4": ({"quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")}, {}),
}


@pytest.mark.parametrize("option", OPTIONS)
def test_bf16_learns_as_fp32_does(either_trainer, option):
    parts, changes = OPTIONS[option]
    losses = {}
    for bf16 in (False, True):
        trainer = either_trainer(parts, bf16=bf16, max_steps=24, learning_rate=2e-3, **changes)
        before = trainer.evaluate(trainer.train_dataset)["eval_loss"]
        trainer.train()
        losses[bf16] = trainer.evaluate(trainer.train_dataset)["eval_loss"]
        assert losses[bf16] < 0.99 * before
    assert losses[True] == pytest.approx(losses[False], rel=0.15, abs=0.05)
    assert trainer.accelerator.mixed_precision == "bf16"
    assert trainer.model.device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    trainer.save_model()
    assert HABPipeline.from_pretrained(trainer.args.output_dir)(toy.PROBLEMS[0]["question"], max_new_tokens=5).text


def test_the_default_precision_follows_the_hardware(tmp_path):
    args = BudgetConfig(tmp_path)
    assert args.bf16 == has_fast_bf16(args.device)
