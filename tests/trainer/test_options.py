"""What users do with `SFTTrainer`, in one process."""

import json
import math

import pytest
import torch
import transformers
from kernels import Mode
from peft import get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig, TrainerCallback

from hab_trainer import HABPipeline
from tests import toy

# Adam with its usual epsilon turns rounding noise in a gradient near zero into a whole step.
STEADY = {"adam_epsilon": 1e-4}


def trained(trainer, **options):
    before = toy.trainable(trainer)
    trainer.train(**options)
    after = toy.trainable(trainer)
    assert max((after[name] - before[name]).abs().max() for name in before) > 1e-3
    assert all(weight.isfinite().all() for weight in after.values())
    return after


def assert_same(first, second, atol=1e-5):
    torch.testing.assert_close(first, second, atol=atol, rtol=0)


def test_accumulating_two_batches_of_four_gives_a_batch_of_eight(either_trainer):
    # With 14 rows, the last step joins batches of 4 and 2.
    rows = either_trainer().train_dataset.select(range(14))
    rows = toy.depths(14) if "depth" in rows.column_names else rows
    whole = trained(either_trainer({"train_dataset": rows}, per_device_train_batch_size=8, **STEADY))
    assert_same(trained(either_trainer({"train_dataset": rows}, gradient_accumulation_steps=2, **STEADY)), whole)


@pytest.mark.parametrize(
    "option",
    [
        {"activation_checkpointing": True},
        {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}},
        {"padding_free": True},
        {"torch_compile": True, "torch_compile_backend": "aot_eager"},
        {"remove_unused_columns": False, "dataloader_num_workers": 1},
    ],
    ids=lambda option: "+".join(option),
)
def test_options_that_only_change_the_cost_give_the_same_weights(either_trainer, option):
    assert_same(trained(either_trainer(**option, **STEADY)), trained(either_trainer(**STEADY)))


@pytest.mark.parametrize(
    "option",
    [
        {"bf16": True},
        {"loss_type": "dft"},
        {"label_smoothing_factor": 0.2},
        {"neftune_noise_alpha": 5},
        {"shuffle_dataset": True},
        {"train_sampling_strategy": "group_by_length"},
        {"optim": "adamw_8bit"},
    ],
    ids=lambda option: "+".join(option),
)
def test_options_that_change_training_do(either_trainer, option):
    # The 8-bit optimiser leaves small tensors in 32 bits.
    def parts():
        return {"peft_config": toy.lora(r=64)}

    changed, plain = trained(either_trainer(parts(), **option)), trained(either_trainer(parts()))
    assert max((changed[name] - plain[name]).abs().max() for name in plain) > 1e-4


def test_label_smoothing_is_the_stock_one(budget_trainer):
    seen = []

    def compute_metrics(prediction):
        logits, labels = (torch.from_numpy(array)[0] for array in (prediction.predictions, prediction.label_ids))
        seen.append(torch.nn.functional.cross_entropy(logits[:-1], labels[1:], label_smoothing=0.2).item())
        return {}

    trainer = budget_trainer({"compute_metrics": compute_metrics}, label_smoothing_factor=0.2)
    assert [trainer.evaluate(toy.traces(1))["eval_quality_loss"]] == pytest.approx(seen, rel=1e-4)


def test_the_router_predicts_raw_rows(router_trainer):
    output = router_trainer().predict(toy.depths(5))
    assert output.metrics["test_accuracy"] == pytest.approx((output.predictions.argmax(1) == output.label_ids).mean())


@pytest.mark.parametrize(
    "bits", [{"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, {"load_in_8bit": True}], ids=["nf4", "int8"]
)
def test_qlora(either_trainer, bits):
    trainer = either_trainer({"quantization_config": BitsAndBytesConfig(**bits)}, activation_checkpointing=True)
    assert any("bitsandbytes" in type(module).__module__ for module in trainer.model.modules())
    trained(trainer)
    trainer.save_model()
    pipeline = HABPipeline.from_pretrained(trainer.args.output_dir, quantization_config=BitsAndBytesConfig(**bits))
    assert pipeline("How many?", max_new_tokens=3).num_tokens > 0


def test_evaluating_first_leaves_qlora_training_as_it_was(either_trainer):
    parts = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")}
    straight = trained(either_trainer(parts))
    trainer = either_trainer(parts)
    trainer.evaluate(trainer.train_dataset)
    assert_same(trained(trainer), straight, atol=1e-6)


@pytest.mark.parametrize("refresh", ["once", "step"])
def test_every_pass_with_a_gradient_has_the_kernels_for_training(budget_trainer, refresh):
    trainer, modes = budget_trainer(fisher_refresh=refresh), set()
    lm = trainer.model.get_base_model()
    lm.base_model.register_forward_pre_hook(lambda *_: modes.add((torch.is_grad_enabled(), lm.kernels_mode)))
    trainer.train()
    trainer.evaluate(toy.traces(4, seed=9))
    assert {mode for has_gradient, mode in modes if has_gradient} == {Mode.TRAINING}
    assert lm.kernels_mode == Mode.INFERENCE


def test_a_whole_model_saves_as_a_plain_one(either_trainer, toy_model):
    trainer = either_trainer({"peft_config": None}, learning_rate=1e-3)
    weights = trained(trainer)
    trainer.save_model()
    saved = load_file(f"{trainer.args.output_dir}/model.safetensors")
    assert saved.keys() == load_file(f"{toy_model}/model.safetensors").keys()
    assert_same(saved, {name: weights[name] for name in saved}, atol=0)


def test_the_users_own_peft_model_optimiser_and_scheduler(either_trainer, toy_model):
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(toy_model), toy.lora())
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-2)
    scheduler = transformers.get_constant_schedule(optimizer)
    trainer = either_trainer({"model": model, "peft_config": None, "optimizers": (optimizer, scheduler)})
    assert all(weight.abs().max() > 0 for weight in trained(trainer).values())


def test_the_budgeter_has_its_own_learning_rate(budget_trainer):
    weights = trained(budget_trainer(learning_rate=2e-3, budgeter_learning_rate=0.1, max_steps=1))
    # Adam's first step is as long as the learning rate.
    assert weights["budgeter.head.weight"].abs().max() == pytest.approx(0.1, rel=1e-3)
    assert max(weight.abs().max() for name, weight in weights.items() if "lora_B" in name) == pytest.approx(
        2e-3, rel=1e-3
    )


def test_callbacks_and_report_to_see_the_metrics(budget_trainer, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class StopEarly(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            control.should_training_stop = "retention_reached" in logs

    trainer = budget_trainer({"callbacks": [StopEarly()]}, report_to="tensorboard", max_steps=9)
    assert trainer.train().global_step <= 2
    (events,) = tmp_path.rglob("events.*")
    assert "train/retention_reached" in EventAccumulator(str(events)).Reload().Tags()["scalars"]


def test_load_best_model_at_end_restores_every_part(budget_trainer, tmp_path):
    # The first step has seen the fewest tokens, so by this metric it is the best.
    best = {"load_best_model_at_end": True, "metric_for_best_model": "num_tokens", "greater_is_better": False}
    trainer = budget_trainer(
        {"eval_dataset": toy.traces(4, 9)}, eval_strategy="steps", save_strategy="steps", save_steps=1, **best
    )
    trainer.train()
    trainer.save_model()
    for name in ("adapter_model.safetensors", "budgeter.safetensors", "controller.json"):
        first, last, final = (
            (tmp_path / "hab" / folder / name).read_bytes() for folder in ("checkpoint-1", "checkpoint-4", ".")
        )
        assert first == final != last
    loss = next(entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry)
    assert f"| loss | {loss:.4g} |" in (tmp_path / "hab/README.md").read_text()


@pytest.mark.parametrize("peft", [True, False], ids=["lora", "whole model"])
def test_resuming_gives_the_weights_of_a_straight_run(either_trainer, tmp_path, peft):
    def build(folder):
        parts = {"peft_config": toy.lora(lora_dropout=0.1) if peft else None}
        return either_trainer(parts, output_dir=tmp_path / folder, save_strategy="steps", save_steps=3, max_steps=7)

    straight = trained(build("straight"))
    assert_same(
        trained(build("resumed"), resume_from_checkpoint=str(tmp_path / "straight/checkpoint-3")), straight, atol=0
    )


@pytest.mark.parametrize("order", ["random", "group_by_length", "batch_rebalance", "sequential"])
def test_a_later_epoch_resumes_with_the_rows_that_it_had_left(either_trainer, tmp_path, order):
    settings = {"train_sampling_strategy": order, "save_strategy": "steps", "save_steps": 6, "max_steps": 10}
    straight = trained(either_trainer(output_dir=tmp_path / "straight", **settings))
    resumed = either_trainer(output_dir=tmp_path / "resumed", **settings)
    assert_same(trained(resumed, resume_from_checkpoint=str(tmp_path / "straight/checkpoint-6")), straight, atol=0)


def test_a_streaming_dataset_trains(budget_trainer, router_trainer):
    trained(budget_trainer({"train_dataset": toy.traces().to_iterable_dataset()}))
    trained(router_trainer({"train_dataset": toy.depths().to_iterable_dataset()}, balance_classes=False))


ARCHITECTURES = {
    "Qwen2": {},
    "Qwen3": {},
    "Llama": {"tie_word_embeddings": True},
    "Phi3": {},
    "Gemma": {},
    "Gemma2": {"sliding_window": 16, "attn_logit_softcapping": None},
    "Gemma3Text": {"sliding_window": 16},
    "Qwen3Moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_other_architectures_train_save_and_load(router_trainer, budget_trainer, toy_model, tmp_path, architecture):
    config_class = getattr(transformers, f"{architecture}Config")
    toy.save_random_model(
        tmp_path / "base", AutoTokenizer.from_pretrained(toy_model), config_class, **ARCHITECTURES[architecture]
    )
    router = router_trainer({"model": str(tmp_path / "base")})
    trained(router)
    router.save_model()
    trainer = budget_trainer(
        {"model": str(tmp_path / "base")}, router=tmp_path / "router", activation_checkpointing=True
    )
    trained(trainer)
    trainer.save_model()
    assert math.isfinite(trainer.state.log_history[0].get("aux_loss", math.nan)) == (architecture == "Qwen3Moe")
    assert json.loads((tmp_path / "hab/hab_config.json").read_text())["depth_scheme"] == "3,4"

    pipeline, questions = (
        HABPipeline.from_pretrained(tmp_path / "hab", dtype="float32"),
        ["How many?", toy.PROBLEMS[0]["question"]],
    )
    for (_, request), solution in zip(pipeline.plan(questions), pipeline(questions, max_new_tokens=24), strict=True):
        prompt = trainer.processing_class.apply_chat_template(
            request.prompt, add_generation_prompt=True, return_tensors="pt"
        )
        output = trainer.model.eval().generate(**prompt, max_new_tokens=24, do_sample=False, use_cache=True)
        assert solution.text == trainer.processing_class.decode(output[0, prompt["input_ids"].shape[1] :]).removesuffix(
            "<|im_end|>"
        )
