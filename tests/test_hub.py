"""The real Hub client against a loopback stand-in. It reads its address on import, so it runs in child processes."""

import json
import os
import re
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from hab_trainer import HABPipeline
from tests.processes import python
from tests.stand_ins import Hub, serving

TOKEN = "hf_madeUpTokenForTheStandIn"
QUESTION = "A shop sells 12 pens a day. How many does it sell in 5 days?"
TRAINING = f"""
import sys
from hab_trainer import BudgetConfig, BudgetTrainer, RouterConfig, RouterTrainer
from tests import toy

folder = sys.argv[1]
args = RouterConfig(**toy.settings(folder + "/router", hub_model_id="user/router", hub_token="{TOKEN}"))
router = RouterTrainer("user/toy", args, train_dataset=toy.depths(), peft_config=toy.lora())
router.train()
router.push_to_hub()

during = dict(push_to_hub=True, save_strategy="steps", save_steps=2, eval_strategy="steps", hub_always_push=True)
during.update(hub_strategy="checkpoint", model_init_kwargs=dict(token="{TOKEN}"))
args = BudgetConfig(**toy.settings(folder + "/hab", router="user/router", hub_token="{TOKEN}", **during))
data = dict(train_dataset=toy.traces(), eval_dataset=toy.traces(4, 9))
trainer = BudgetTrainer("user/toy", args, **data, peft_config=toy.lora())
trainer.train()
trainer.push_to_hub()
"""


@pytest.fixture(scope="module")
def hub(toy_model):
    stand_in = Hub(TOKEN)
    stand_in.commits["user/toy"] = [{path.name: path.read_bytes() for path in Path(toy_model).iterdir()}]
    with serving(stand_in) as stand_in.url:
        yield stand_in


def client(hub, home, *words, **options):
    # The caller's token, cache and time-outs are meant for another Hub.
    inherited = {name: None for name in os.environ if name.startswith("HF_")}
    own = {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return python(*words, **inherited | own | options)


@pytest.fixture(scope="module")
def pushed(hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pushed")
    client(hub, folder / "home", "-c", TRAINING, folder)
    return folder


def snippet(files):
    return re.search(r"```python\n(.*?)```", files["README.md"].decode(), re.DOTALL)[1]


def test_the_cards_snippets_run_and_give_the_local_answers(hub, pushed, tmp_path):
    local = f"import hab_trainer; hab = hab_trainer.HABPipeline.from_pretrained('{pushed}/hab')\n"
    local += f"print(hab.route(['{QUESTION}'])); print(hab('{QUESTION}').text)"
    by_name = "\n".join(snippet(hub.commits[repo][-1]) for repo in ("user/router", "user/hab"))
    assert client(hub, tmp_path, "-c", by_name) == client(hub, pushed / "home", "-c", local) != ""


def test_a_push_during_training_holds_all_that_the_pipeline_needs(hub, pushed):
    first = hub.commits["user/hab"][1]
    needed = {"adapter_model.safetensors", "hab_config.json", "tokenizer.json", "router/adapter_model.safetensors"}
    assert needed < first.keys()
    assert json.loads(first["hab_config.json"])["depth_scheme"] == "3,4"
    assert first["adapter_model.safetensors"] != hub.commits["user/hab"][-1]["adapter_model.safetensors"]


def test_cards_are_valid_and_nothing_holds_the_token(hub, pushed):
    card = ModelCard(hub.commits["user/hab"][-1]["README.md"].decode())
    assert (card.data.base_model, card.data.library_name, "hab" in card.data.tags) == ("user/toy", "peft", True)
    assert "Hierarchical Adaptive Budgeter" in card.text
    assert "retention_reached" in card.text
    uploaded = [file for repo in ("user/router", "user/hab") for files in hub.commits[repo] for file in files.items()]
    assert not any(json.loads(content)["questions"] for name, content in uploaded if "_training.json" in name)
    assert not any(str(pushed).encode() in content for name, content in uploaded if name.endswith(".md"))
    saved = [path.read_bytes() for path in pushed.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in content for content in [*saved, *(content for _, content in uploaded)])


def test_a_run_pushes_its_model_and_report_and_none_of_the_problems(hub, run_flags, toy_model, tmp_path):
    command = ["-m", "hab_trainer", "run", *run_flags, "--output_dir", tmp_path / "run", "--push_to_hub", "--json"]
    client(hub, tmp_path / "home", *command, "--hub_token", "hf_wrong", status=2)
    assert not (tmp_path / "run").exists()
    hub.commits["user/run"] = [dict.fromkeys(["model.safetensors", "router/model.safetensors", "NOTES.md"], b"old")]
    results = list(map(json.loads, client(hub, tmp_path / "home", *command, "--hub_token", TOKEN).splitlines()))
    files = hub.commits["user/run"][-1]
    assert [name for name, content in files.items() if content == b"old"] == ["NOTES.md"]
    assert json.loads(files["report.json"])["results"] == results
    assert f"| HAB | {results[2]['accuracy']:.1%} |" in files["README.md"].decode()
    assert not any(toy_model.encode() in files[name] for name in ("README.md", "report.json"))
    assert "_training.json" not in files
    assert not any(b"have now?" in content for content in files.values())
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    expected = HABPipeline.from_pretrained(tmp_path / "run")(QUESTION).text
    assert client(hub, tmp_path / "other home", "-c", snippet(files)) == expected + "\n"
