"""Two real ranks against one process."""

import json

import pytest
import torch
from safetensors.torch import load_file

from hab_trainer import HABPipeline
from tests import toy
from tests.processes import python, ranks
from tests.trainer import rank_worker

TOLERANCE = 1e-5
MODES = {
    "ddp": ("DistributedDataParallel", None),
    "zero1": ("DeepSpeedEngine", 1),
    "zero2": ("DeepSpeedEngine", 2),
    "zero3": ("DeepSpeedEngine", 3),
    "zero3_offload": ("DeepSpeedEngine", 3),
}


@pytest.fixture(scope="module")
def alone(toy_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for scenario in rank_worker.SCENARIOS:
        rank_worker.train(toy_model, folder, "alone", scenario)
    return folder


@pytest.fixture(scope="module", params=MODES)
def launched(request, toy_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    python(*ranks(2), "-m", "tests.trainer.rank_worker", toy_model, folder, request.param)
    return request.param, folder


def weights(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def facts(folder):
    return json.loads((folder / "facts.json").read_text())


@pytest.mark.parametrize("scenario", rank_worker.SCENARIOS)
def test_two_ranks_end_where_one_process_does(alone, launched, scenario):
    mode, folder = launched
    one, two = facts(alone / scenario), facts(folder / scenario)
    assert (one["world_size"], two["world_size"], two["wrapper"], two["stage"]) == (1, 2, *MODES[mode])
    assert len(two["steps"]) == 5
    for expected, actual in zip(one["steps"], two["steps"], strict=True):
        for name in expected.keys() - {"learning_rate"}:
            assert actual[name] == pytest.approx(expected[name], rel=1e-3, abs=1e-5), name
    for name, value in one["evaluation"].items():
        if not name.endswith(("time", "per_second")):
            assert two["evaluation"][name] == pytest.approx(value, rel=1e-3, abs=1e-5), name
    torch.testing.assert_close(weights(folder / scenario), weights(alone / scenario), atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("scenario", rank_worker.SCENARIOS)
def test_the_weights_moved_far_beyond_the_tolerance(alone, toy_model, scenario):
    final = weights(alone / scenario)
    # These start at zero, as does the allocator's bias at a target of 0.5.
    parts = ["lora_B"] * (scenario != "whole_model")
    parts += ["head.weight", "allocator.bias", "allocator.log_scale"] * (scenario != "router")
    for part in parts:
        assert max(tensor.abs().max() for name, tensor in final.items() if part in name) > 100 * TOLERANCE, part
    if scenario == "whole_model":
        start = load_file(f"{toy_model}/model.safetensors")
        assert max((final[name] - start[name]).abs().max() for name in start) > 100 * TOLERANCE


def test_resuming_gives_the_weights_of_a_straight_run(launched):
    _, folder = launched
    torch.testing.assert_close(weights(folder / "resumed"), weights(folder / "budget"), atol=1e-6, rtol=0)


@pytest.mark.parametrize("scenario", ["budget", "whole_model"])
def test_the_save_loads_in_a_plain_process(alone, launched, scenario):
    one, two = (HABPipeline.from_pretrained(folder / scenario, dtype="float32") for folder in (alone, launched[1]))
    assert two(toy.PROBLEMS[0]["question"], max_new_tokens=30) == one(toy.PROBLEMS[0]["question"], max_new_tokens=30)


def test_zero2_on_one_rank(alone, toy_model, tmp_path):
    """The form that a machine with one GPU can run."""
    python(*ranks(1), "-m", "tests.trainer.rank_worker", toy_model, tmp_path, "zero2")
    for scenario in rank_worker.SCENARIOS:
        assert (facts(tmp_path / scenario)["wrapper"], facts(tmp_path / scenario)["stage"]) == MODES["zero2"]
        torch.testing.assert_close(weights(tmp_path / scenario), weights(alone / scenario), atol=10 * TOLERANCE, rtol=0)
