import json
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, LlamaConfig, Phi3Config, Qwen2Config
from trl import ModelConfig, TrlParser

from hab_trainer import BudgetConfig, HABPipeline, RouterConfig
from hab_trainer.cli.settings import parse_settings
from hab_trainer.run.job import Job
from tests import toy
from tests.processes import python

EXAMPLES = Path("examples").resolve()


def test_stage_two_launches_with_no_arguments(tmp_path):
    out = python("-m", "accelerate.commands.launch", EXAMPLES / "stage2.py", cwd=tmp_path, OMP_NUM_THREADS="2")
    assert "eval_retention_reached" in out
    assert (tmp_path / "out/hab/adapter_model.safetensors").exists()


def test_both_scripts_train_the_paper_recipe_on_prepared_data(toy_model, finished_run, tmp_path):
    small = ["--model_name_or_path", toy_model, "--max_steps", 2]
    recipe = ["--config", EXAMPLES / "recipes/qwen2.5-7b-stage1.yaml", "--output_dir", "router"]
    python(EXAMPLES / "stage1.py", *recipe, *small, "--dataset", finished_run / "data/depths.jsonl", cwd=tmp_path)
    recipe = ["--config", EXAMPLES / "recipes/paper.yaml", "--router", "router"]
    python(EXAMPLES / "stage2.py", *recipe, *small, "--dataset", finished_run / "data/traces.jsonl", cwd=tmp_path)
    assert json.loads((tmp_path / "out/hab/controller.json").read_text())["target"] is None
    assert HABPipeline.from_pretrained(tmp_path / "out/hab")("How many?", max_new_tokens=2).depth


@pytest.mark.parametrize("model", ["qwen2.5-7b", "llama3.1-8b"])
def test_the_recipes_hold_the_papers_settings(model):
    for stage, config_class, schedule in ((1, RouterConfig, (5, 3e-5)), (2, BudgetConfig, (3, 2e-5))):
        words = ["--config", str(EXAMPLES / f"recipes/{model}-stage{stage}.yaml")]
        args, lora, rest = TrlParser((config_class, ModelConfig)).parse_args_and_config(
            words, return_remaining_strings=True
        )
        assert rest[::2] == ["--dataset"]
        assert (args.num_train_epochs, args.learning_rate, args.weight_decay, args.max_length) == (*schedule, 0.01, 512)
        assert (lora.lora_r, lora.lora_alpha, lora.lora_dropout) == (16, 32, 0.1)
    assert (args.ranking_weight, args.pareto_weight, args.margin, args.probe_delta) == (0.03, 0.01, 0.5, 0.05)


@pytest.mark.parametrize("model", ["qwen2.5-7b", "llama3.1-8b", "r1-distill-qwen-7b", "phi-4-reasoning"])
def test_each_backbones_recipe_fits_its_architecture(model, problems_file, tmp_path):
    config_class = {"q": Qwen2Config, "l": LlamaConfig, "r": Qwen2Config, "p": Phi3Config}[model[0]]
    toy.save_random_model(tmp_path / "model", toy.build_tokenizer(), config_class)
    flags = ["--model", tmp_path / "model", "--dataset", problems_file, "--output_dir", tmp_path / "out"]
    settings, _ = parse_settings(list(map(str, ["--config", EXAMPLES / f"recipes/{model}.yaml", *flags])), prog="hab")
    Job(settings)
    attention = AutoModelForCausalLM.from_pretrained(tmp_path / "model").model.layers[0].self_attn
    assert set(settings.model.lora_target_modules) == {name for name, _ in attention.named_children()}
    assert (settings.router_fields()["learning_rate"], settings.budget_fields()["learning_rate"]) == (3e-5, 2e-5)
    assert not settings.has_dial
