import json
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

from hab_trainer import HABPipeline
from hab_trainer.storage import write_jsonl
from tests import toy


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("words", [["--help"], ["check", "--dataset", "{}"]])
def test_help_and_check_do_not_import_torch(words, problems_file):
    command = [sys.executable, "-X", "importtime", "-m", "hab_trainer", *(word.format(problems_file) for word in words)]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "hab_trainer.cli.main" in imported
    assert "torch" not in imported


@pytest.mark.parametrize("command", ["run", "check", "prepare", "generate", "evaluate", "inspect", "export"])
def test_each_command_has_help(hab, command, capsys):
    with pytest.raises(SystemExit, match="0"):
        hab(command, "--help")
    assert f"usage: hab {command}" in capsys.readouterr().out


def test_check_prints_each_row_as_understood(hab, tmp_path):
    (tmp_path / "rows.csv").write_text('Problem,Answer\n"1, then?",025\nHalf?,"So 1/2.\n#### 0.50"\n')
    status, out, _ = hab("check", "--dataset", tmp_path / "rows.csv", "--json")
    assert (status, lines(out)) == (
        0,
        [{"question": "1, then?", "answer": "025"}, {"question": "Half?", "answer": "0.50"}],
    )


def test_text_in_a_table_stays_text(hab, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", [{"question": "[red]x[/blue] \x1b[2J :cat:", "answer": 1}])
    out = hab("check", "--dataset", tmp_path / "rows.jsonl")[1]
    assert r"[red]x[/blue] \x1b[2J :cat:" in out


def test_generate_answers_questions_and_files(hab, hab_folder, tmp_path):
    questions = [problem["question"] for problem in toy.PROBLEMS[:2]]
    write_jsonl(tmp_path / "questions.jsonl", [{"question": question} for question in questions])
    expected = HABPipeline.from_pretrained(hab_folder)(questions, max_new_tokens=60)
    command = ["generate", "--model", hab_folder, "--max_new_tokens", 60]
    rows = lines(hab(*command, "--json", "--dataset", tmp_path / "questions.jsonl")[1])
    assert [(row["question"], row["text"], row["depth"]) for row in rows] == [
        (question, solution.text, solution.depth) for question, solution in zip(questions, expected, strict=True)
    ]
    assert "(long, " in hab(*command, questions[0], "--depth", "long")[1]


@pytest.mark.parametrize("model", ["toy_model", "hab_folder"])
def test_inspect_shows_what_is_dropped(hab, model, tmp_path, request):
    problems = toy.PROBLEMS[:3]
    write_jsonl(tmp_path / "rows.jsonl", [{"prompt": p["question"], "completion": p["solution"]} for p in problems])
    command = ["inspect", "--model", request.getfixturevalue(model), "--dataset", tmp_path / "rows.jsonl"]
    rows = lines(hab(*command, "--retention", 0.5, "--json")[1])
    for problem, row in zip(problems, rows, strict=True):
        assert row["original"] == problem["solution"]
        assert row["pruned"].endswith(f"The answer is {problem['answer']}.")
        assert len(row["pruned"]) < 0.7 * len(row["original"])
        assert "".join(span["text"] for step in row["steps"] for span in step["spans"]) == row["original"]
        assert all(step["perplexity"] >= 1 for step in row["steps"])
        assert (len({step["retention_asked"] for step in row["steps"]}) > 1) == (model == "hab_folder")
    assert all(row["pruned"] == row["original"] for row in lines(hab(*command, "--retention", 1, "--json")[1]))
    assert "~~" in hab(*command)[1]


def test_inspect_strikes_out_a_word_that_would_dangle(hab, toy_model, tmp_path):
    row = {"prompt": "What is 3 times 4?", "completion": "We multiply them.\n\nSo, it is 3 * 4 = 12."}
    write_jsonl(tmp_path / "rows.jsonl", [row])
    command = ["inspect", "--model", toy_model, "--dataset", tmp_path / "rows.jsonl", "--retention", 0.1, "--json"]
    (shown,) = lines(hab(*command)[1])
    assert shown["pruned"] == "It is 3 * 4 = 12."
    assert [span["text"].strip() for span in shown["steps"][1]["spans"] if not span["kept"]] == ["So,"]


def test_export_writes_a_plain_model_that_answers_alike(hab, hab_folder, tmp_path):
    assert hab("export", "--model", hab_folder, "--output_dir", tmp_path / "merged")[0] == 0
    assert not (tmp_path / "merged/adapter_config.json").exists()
    merged, adapted = (
        HABPipeline.from_pretrained(folder, dtype="float32") for folder in (tmp_path / "merged", hab_folder)
    )
    questions = [problem["question"] for problem in toy.PROBLEMS[:8]]
    assert merged(questions, max_new_tokens=40) == adapted(questions, max_new_tokens=40)
    ids = torch.arange(20)[None]
    stock = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(stock(ids).logits, adapted.load_sampler().model(ids).logits, atol=1e-3, rtol=0)
    assert "not an empty folder" in hab("export", "--model", hab_folder, "--output_dir", tmp_path / "merged")[2]
