"""Sampling from a real server and from mocks that misbehave, all on loopback."""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest
from transformers import AutoTokenizer

from hab_trainer import InputError, sample_portfolio
from hab_trainer.method import server
from hab_trainer.storage import read_jsonl, write_jsonl
from tests import toy
from tests.processes import free_port
from tests.stand_ins import serving

SOLUTIONS = {problem["question"]: problem["solution"] for problem in toy.PROBLEMS}
KEY = "made-up-key"


def reply(content, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **fields}, "finish_reason": "stop"}
    return 200, {"choices": [choice], "usage": {"completion_tokens": 1}}, {}


class Mock:
    """Gives one choice and a wrong `usage`. `fault(question, earlier tries of this call)` may answer first."""

    def __init__(self, fault=lambda question, tries: None):
        self.fault, self.tries, self.keys = fault, Counter(), set()

    def __call__(self, method, path, headers, body):
        question = json.loads(body)["messages"][0]["content"].partition("\n")[0]
        self.keys.add(headers["Authorization"])
        self.tries[body] += 1
        return self.fault(question, self.tries[body] - 1) or reply(SOLUTIONS.get(question, "2"))


@pytest.fixture
def prepare(hab, toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_PAUSES", (0, 0, 0, 0))
    write_jsonl(tmp_path / "rows.jsonl", toy.PROBLEMS[:8])
    flags = ["--model", toy_model, "--dataset", tmp_path / "rows.jsonl", "--output_dir", tmp_path / "out"]
    flags += ["--effort", "none"]
    return lambda *more: hab("prepare", *flags, "--max_new_tokens", 160, "--json", *more)


def test_a_real_server_gives_the_local_models_traces(prepare, toy_model, tmp_path):
    port = free_port()
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        toy_model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command) as process:
        try:
            for _ in range(600):
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                    break
                assert process.poll() is None
                time.sleep(0.5)
            status, out, error = prepare("--server", f"http://127.0.0.1:{port}/v1")
        finally:
            process.kill()
    assert status == 0, error
    assert json.loads(out)["solved"] == 6
    right = {row["completion"] for row in read_jsonl(tmp_path / "out/data/portfolio.jsonl") if row["correct"]}
    assert len(right & set(SOLUTIONS.values())) == 6


def test_limits_time_outs_and_empty_replies_change_nothing(prepare, toy_model, tmp_path, monkeypatch, caplog):
    faults = [
        lambda: (429, {"error": {"message": "Slow down"}}, {"Retry-After": "0.1"}),
        lambda: time.sleep(3) or reply("Too late: 0"),
        lambda: reply(""),
        lambda: (200, {"choices": []}, {}),
        lambda: (503, b"<html>", {}),
        lambda: (200, b"", {}),
    ]
    mock = Mock(lambda question, tries: faults[tries]() if tries < len(faults) else None)
    monkeypatch.setenv("HAB_API_KEY", KEY)
    with serving(mock, concurrently=True) as url, caplog.at_level("DEBUG"):
        assert prepare("--server", url, "--server_timeout", 2, "--samples_per_depth", 0)[0] == 0
    rows, tokenizer = read_jsonl(tmp_path / "out/data/portfolio.jsonl"), AutoTokenizer.from_pretrained(toy_model)
    assert (len(rows), len(mock.tries), mock.keys) == (18, 18, {f"Bearer {KEY}"})
    for row in rows:
        assert (row["completion"], row["correct"]) == (SOLUTIONS[row["question"]], True)
        assert row["num_tokens"] == len(tokenizer.encode(row["completion"])) + 1
    assert KEY not in caplog.text
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_what_stayed_empty_or_failed_is_asked_again_and_nothing_else(prepare):
    healthy = Mock()
    with serving(healthy) as url:
        prepare("--server", url, "--served_model", "probe", "--samples_per_depth", 0)
    questions = list(dict.fromkeys(json.loads(body)["messages"][0]["content"] for body in healthy.tries))
    first, last = (pick(questions, key=list(SOLUTIONS).index) for pick in (min, max))
    faults, healthy = {first: reply(None), last: (401, {"error": {"message": "No."}}, {})}, Mock()
    flags = ["--server_concurrency", 1, "--bare_samples", 1, "--samples_per_depth", 0]
    with serving(Mock(lambda question, tries: faults.get(question))) as url:
        status, _, error = prepare("--server", url, *flags)
    assert (status, "No." in error) == (2, True)
    with serving(healthy) as url:
        assert json.loads(prepare("--server", url, *flags)[1])["solved"] == 6
    assert {json.loads(body)["messages"][0]["content"] for body in healthy.tries} == {first, last}


def test_questions_that_a_server_never_answers_do_not_block_the_others(prepare, caplog):
    refusals = [reply(""), (400, {"error": {"message": "Too long"}}, {})] * 2
    faults = dict(zip(SOLUTIONS, refusals, strict=False))
    with serving(Mock(lambda question, tries: faults.get(question))) as url:
        first, again = (prepare("--server", url)[:2] for _ in range(2))
    assert first == again
    assert 2 <= json.loads(first[1])["solved"] <= 4
    assert any("Too long" in line and "The question starts" in line for line in caplog.messages)


def test_a_server_that_says_nothing_stops_the_run(prepare):
    with serving(Mock(lambda question, tries: reply(" "))) as url:
        assert "only empty replies" in prepare("--server", url)[2]


def test_a_served_teacher_gives_the_depths_and_gets_its_own_key(prepare, tmp_path, monkeypatch):
    monkeypatch.setenv("HAB_API_KEY", "for-the-student")
    monkeypatch.setenv("HAB_TEACHER_API_KEY", KEY)
    mock = Mock(lambda question, tries: reply(SOLUTIONS[question], reasoning_content="\n\n".join(["Hmm."] * 11)))
    with serving(mock) as url:
        assert prepare("--teacher", "large", "--teacher_server", url, "--teacher_max_new_tokens", 9000)[0] == 0
    assert {json.loads(body)["max_tokens"] for body in mock.tries} == {9000}
    assert {row["num_steps"] for row in read_jsonl(tmp_path / "out/data/depths.jsonl")} == {11}
    assert not any("Hmm" in str(row) for row in read_jsonl(tmp_path / "out/data/traces.jsonl"))
    assert mock.keys == {f"Bearer {KEY}"}


def test_sample_portfolio_takes_a_server_and_a_grader(toy_model):
    with serving(Mock()) as url:
        portfolio = sample_portfolio(toy_model, toy.PROBLEMS[:2], server=url, grader=lambda completion, answer: False)
        with pytest.raises(InputError, match="URL looks like"):
            sample_portfolio(toy_model, toy.PROBLEMS[:2], server=url.removeprefix("http://"))
    assert list(portfolio["correct"]) == [False] * 12
