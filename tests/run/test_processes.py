"""Whole runs in real processes: killed and started again, and shared among two ranks."""

import json
import signal

import pytest
import torch
from safetensors.torch import load_file

from hab_trainer.data.training_record import TrainingRecord
from hab_trainer.storage import read_jsonl
from tests.processes import free_port, python, ranks

KILLS = [
    (r"completions/.*partial", 3),  # Sampling
    (r"router-.*checkpoint-8/trainer_state", 1),  # The last file of a checkpoint
    ("STEP", 11),  # Between checkpoints
    (r"budget-.*checkpoint-16/_controller", 1),  # The middle of a checkpoint
    (r"budget-\w+/_hab_config", 1),  # The final save
    (r"completions/.*partial", 3),  # Validation
    (r"run/_adapter_model", 1),  # Publishing
]
SMALL_PIECES = ["--generation_batch_size", 16, "--save_steps", 4, "--json"]


@pytest.fixture(scope="module")
def flags(run_flags):
    return [*run_flags, *SMALL_PIECES]


@pytest.fixture(scope="module")
def guarded_flags(default_flags):
    return [*default_flags, *SMALL_PIECES, "--num_train_epochs", 3, "--difficulty_samples", 1]


@pytest.fixture(scope="module")
def straight(guarded_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight") / "run"
    python("-m", "tests.run.without_extras", "run", *guarded_flags, "--output_dir", folder)
    return folder


def test_a_run_needs_no_extra(straight):
    assert (straight / "report.json").exists()


def test_a_run_killed_at_each_stage_ends_as_a_straight_one(guarded_flags, straight, tmp_path):
    command, kept = ["run", *guarded_flags, "--output_dir", tmp_path / "run"], {}
    for pattern, occurrence in KILLS:
        python("-m", "tests.run.killed", pattern, occurrence, *command, status=-signal.SIGKILL)
        samples = {path: path.stat().st_mtime_ns for path in tmp_path.glob("run/work/completions/*/*.jsonl")}
        assert samples
        assert kept.items() <= samples.items()
        kept = samples
        if pattern == "STEP":
            (checkpoint,) = tmp_path.glob("run/work/budget-*/checkpoint-8/trainer_state.json")
            saved_at = checkpoint.stat().st_mtime_ns
        if "checkpoint-16" in pattern:
            assert checkpoint.stat().st_mtime_ns == saved_at
    python("-m", "hab_trainer", *command)
    for name in (
        "adapter_model.safetensors",
        "router/adapter_model.safetensors",
        "budgeter.safetensors",
    ):
        assert (tmp_path / "run" / name).read_bytes() == (straight / name).read_bytes(), name
    ours, theirs = (read_jsonl(folder / "data/answers.jsonl") for folder in (tmp_path / "run", straight))
    assert [row | {"seconds": 0} for row in ours] == [row | {"seconds": 0} for row in theirs]
    ours, theirs = (TrainingRecord.load(folder) for folder in (tmp_path / "run", straight))
    assert (ours.questions, ours.cost) == (theirs.questions, theirs.cost)
    assert not list(tmp_path.rglob("*.yours-*"))


# An order that does not depend on the batch size, and an Adam that does not blow up rounding noise.
SAME_STEPS = ["--train_sampling_strategy", "random", "--max_steps", 4, "--dataloader_drop_last", "--adam_epsilon", 1e-4]


@pytest.fixture(scope="module")
def alone(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    python("-m", "hab_trainer", "run", *flags, *SAME_STEPS, "--output_dir", folder)
    return folder


def launchers():
    address = ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    accelerate = ["-m", "accelerate.commands.launch", "--config_file", "ds_configs/accelerate_zero2.yaml", *address]
    return {
        "ddp": (ranks(2), []),
        "zero3": (ranks(2), ["--deepspeed", "ds_configs/zero3.json"]),
        "accelerate zero2": (accelerate, ["--ddp_backend", "gloo"]),
    }


@pytest.mark.parametrize("launcher", launchers())
def test_two_ranks_share_a_run_and_end_alike(flags, alone, tmp_path, launcher):
    before, after = launchers()[launcher]
    words = ["run", *flags, *SAME_STEPS, *after, "--per_device_train_batch_size", 2, "--output_dir", tmp_path]
    out = python(*before, "-m", "tests.run.counted", *words)
    lines = [json.loads(line) for line in out.splitlines() if line.startswith('{"')]
    assert [line["method"] for line in lines if "method" in line] == ["bare", "cot", "hab"]

    counts = [line for line in lines if "rank" in line]
    assert sorted((count["rank"], count["world_size"]) for count in counts) == [(0, 2), (1, 2)]
    assert {count["wrapper"] for count in counts} == {
        "DistributedDataParallel" if launcher == "ddp" else "DeepSpeedEngine"
    }
    solved = len(read_jsonl(tmp_path / "data/traces.jsonl"))
    # 19 problems 6 times each, and 5 by 3 methods and the router. Ranks stay in step by scoring a trace twice.
    assert sum(count["rows"] for count in counts) == 19 * 6 + 5 * 4
    assert sum(count["scored"] for count in counts) in (solved, solved + 1)
    assert min(count["rows"] for count in counts) > 50
    assert min(count["scored"] for count in counts) > solved / 3

    assert read_jsonl(tmp_path / "data/portfolio.jsonl") == read_jsonl(alone / "data/portfolio.jsonl")
    for name in ("adapter_model.safetensors", "router/adapter_model.safetensors"):
        torch.testing.assert_close(load_file(tmp_path / name), load_file(alone / name), atol=1e-5, rtol=0)


def test_another_launch_keeps_finished_stages_and_resumes_no_foreign_checkpoint(flags, tmp_path):
    command = ["run", *flags, "--output_dir", tmp_path]
    python("-m", "tests.run.killed", "STEP", 11, *command, status=-signal.SIGKILL)
    (checkpoint,) = tmp_path.glob("work/budget-*/checkpoint-8")
    python(*ranks(2), "-m", "hab_trainer", *command)
    assert (tmp_path / "report.json").exists()
    assert len(list(tmp_path.glob("work/router-*"))) == 1
    assert checkpoint.exists()
