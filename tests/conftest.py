import json
import os

import datasets
import pytest
from hypothesis import settings
from transformers import AutoTokenizer

from hab_trainer import BudgetConfig, BudgetTrainer, RouterConfig, RouterTrainer
from hab_trainer.cli.main import main
from tests import toy

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
datasets.disable_progress_bars()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy.save_toy_model(folder)
    return str(folder)


@pytest.fixture(scope="session")
def smol_tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture
def budget_trainer(toy_model, tmp_path):
    """Builds a trainer. `parts` are for the trainer, other keywords for its config."""

    def build(parts=None, **changes):
        args = BudgetConfig(**toy.settings(changes.pop("output_dir", tmp_path / "hab"), **changes))
        defaults = {"model": toy_model, "train_dataset": toy.traces(), "peft_config": toy.lora()}
        return BudgetTrainer(args=args, **defaults | (parts or {}))

    return build


@pytest.fixture
def router_trainer(toy_model, tmp_path):
    def build(parts=None, **changes):
        args = RouterConfig(**toy.settings(changes.pop("output_dir", tmp_path / "router"), **changes))
        defaults = {"model": toy_model, "train_dataset": toy.depths(), "peft_config": toy.lora()}
        return RouterTrainer(args=args, **defaults | (parts or {}))

    return build


@pytest.fixture(params=["budget_trainer", "router_trainer"])
def either_trainer(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def router_folder(toy_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("router")
    args = RouterConfig(**toy.settings(folder, max_steps=60, per_device_train_batch_size=16))
    trainer = RouterTrainer(toy_model, args, train_dataset=toy.depths(256), peft_config=toy.lora())
    trainer.train()
    trainer.save_model()
    return folder


@pytest.fixture(scope="session")
def hab_folder(toy_model, router_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hab")
    args = BudgetConfig(**toy.settings(folder, max_steps=60, router=router_folder))
    trainer = BudgetTrainer(toy_model, args, train_dataset=toy.traces(64), peft_config=toy.lora())
    trainer.train()
    trainer.save_model()
    return folder


@pytest.fixture(scope="session")
def problems_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "problems.jsonl"
    path.write_text("".join(json.dumps(problem) + "\n" for problem in toy.PROBLEMS))
    return path


@pytest.fixture
def hab(capsys):
    """Runs the command in this process, and returns its exit status, output and error output."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return (status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def default_flags(toy_model, problems_file):
    quick = {"max_new_tokens": 200, "learning_rate": 1e-2, "num_train_epochs": 8, "per_device_train_batch_size": 4}
    flags = {"model": toy_model, "dataset": problems_file, "dtype": "float32", "bf16": False, **quick}
    return [word for name, value in flags.items() for word in (f"--{name}", str(value))]


@pytest.fixture(scope="session")
def run_flags(default_flags):
    """For a quicker run, with no dial, guard or figures by difficulty."""
    return [*default_flags, "--effort", "none", "--difficulty_samples", "0"]


@pytest.fixture(scope="session")
def finished_run(run_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["run", *run_flags, "--output_dir", str(folder)]) == 0
    return folder
