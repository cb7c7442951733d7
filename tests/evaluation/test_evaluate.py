import json
import shutil
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from examples.word_problems import word_problems
from hab_trainer import HABPipeline, InputError, evaluate, regrade
from hab_trainer.evaluation.methods import AT_EACH_EFFORT, METHODS
from hab_trainer.method.local import LocalSampler
from hab_trainer.storage import read_jsonl, write_jsonl
from hab_trainer.text.depth import DepthScheme
from tests import toy

NEW = word_problems(6, seed=77)
# Those that the base model knows by heart, and the adapters were not trained on.
TESTED = [problem for problem in toy.PROBLEMS if problem not in word_problems(256, seed=1)][:8]


@pytest.fixture(scope="module")
def evaluated(hab_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    methods = [name for name in METHODS if name not in AT_EACH_EFFORT]
    results = evaluate(hab_folder, TESTED, methods, folder, 160, dtype="float32")
    return folder, {row["method"]: row for row in results}


def of(method, folder):
    return [row for row in read_jsonl(folder / "answers.jsonl") if row["method"] == method]


def test_each_method_asks_what_its_name_says(evaluated, hab_folder, toy_model):
    folder, results = evaluated
    questions = [problem["question"] for problem in TESTED]
    pipeline, base = (HABPipeline.from_pretrained(name, dtype="float32") for name in (hab_folder, toy_model))
    instructions = [DepthScheme(3, 4).instruction(depth) for depth in pipeline.route(questions)]
    expected = {
        "hab": pipeline(questions, max_new_tokens=160),
        "hab_long": pipeline(questions, depth="long", max_new_tokens=160),
        "router_only": base(
            [f"{q}\n{own}" for q, own in zip(questions, instructions, strict=True)], max_new_tokens=160
        ),
        "concise": base([f"{question}\nBe concise." for question in questions], max_new_tokens=160),
    }
    for method, solutions in expected.items():
        assert [row["text"] for row in of(method, folder)] == [solution.text for solution in solutions], method
    assert all(row["text"].startswith("The answer is") for row in of("answer_only", folder))
    assert all(sum(own["problems"] for own in row["by_depth"].values()) == 8 for row in results.values())


def test_tokens_are_split_at_the_answer_and_the_router_is_timed(evaluated, toy_model):
    folder, tokenizer = evaluated[0], AutoTokenizer.from_pretrained(toy_model)
    for row in of("bare", folder):
        assert row["answer_tokens"] == len(tokenizer.encode(f"The answer is {row['answer']}.")) + 1
        assert row["thinking_tokens"] + row["answer_tokens"] == row["num_tokens"]
    for place, row in enumerate(of("hab", folder)):
        assert row["seconds"] > of(f"hab_{row['depth']}", folder)[place]["seconds"] > 0


@pytest.mark.parametrize("on_system", ["{{ raise_exception('No system turn') }}", ""])
def test_a_rule_reaches_a_model_whose_template_has_no_system_turn(toy_model, tmp_path, monkeypatch, on_system):
    model, asked = shutil.copytree(toy_model, tmp_path / "model"), []
    turn = "<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    guarded = "{% if turn.role == 'system' %}" + on_system + "{% else %}" + turn + "{% endif %}"
    (model / "chat_template.jinja").write_text(toy.TEMPLATE.replace(turn, guarded))
    stream = LocalSampler.stream
    monkeypatch.setattr(LocalSampler, "stream", lambda self, *args: asked.extend(args[0]) or stream(self, *args))
    evaluate(model, NEW[:1], ["chain_of_draft"], max_new_tokens=1)
    assert "five words" in AutoTokenizer.from_pretrained(model).apply_chat_template(asked[0].prompt, tokenize=False)


def test_an_interrupted_evaluation_goes_on_where_it_stopped(toy_model, tmp_path, monkeypatch):
    stream, asked = LocalSampler.stream, []

    def interrupted_once(self, requests, *args):
        asked.append(len(requests))
        for batch in stream(self, requests, *args):
            yield batch
            if len(asked) == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(LocalSampler, "stream", interrupted_once)
    arguments = (toy_model, toy.PROBLEMS[:6], ["bare"], tmp_path, 160, 2)
    with pytest.raises(KeyboardInterrupt):
        evaluate(*arguments)
    assert evaluate(*arguments) == evaluate(*arguments)
    assert (asked, len(of("bare", tmp_path))) == ([6, 4], 6)


def test_sampled_answers_differ_and_are_paired_by_problem(hab, toy_model, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", NEW)
    flags = ["--temperature", 1.5, "--num_samples", 3, "--max_new_tokens", 30, "--baseline", "cot", "--json"]
    out = hab("evaluate", "--model", toy_model, "--dataset", tmp_path / "rows.jsonl", "--output_dir", tmp_path, *flags)[
        1
    ]
    bare, cot = map(json.loads, out.splitlines())
    assert (bare["problems"], "verdict" in bare, "verdict" in cot) == (6, True, False)
    assert len({row["text"] for row in of("bare", tmp_path)}) > 12


def test_problems_that_were_trained_on_are_left_out(hab_folder, finished_run, toy_model, tmp_path, caplog):
    def tested(model, problems, **options):
        caplog.clear()
        return evaluate(model, problems, ["bare"], max_new_tokens=1, **options)[0]["problems"]

    # The router's problems count too: only it saw the last of these.
    retyped = [{**row, "question": f" {row['question'].upper()}"} for row in word_problems(256, seed=1)[::85]]
    assert tested(hab_folder, [*NEW, *retyped]) == 6
    assert "4 of the 10 problems were trained on" in caplog.text
    assert tested(finished_run, toy.PROBLEMS) == 5
    assert tested(toy_model, NEW, train_dataset=NEW[:2]) == 4
    with pytest.raises(InputError, match="trained on all 4"):
        tested(hab_folder, retyped)
    shutil.copytree(hab_folder, tmp_path / "download", ignore=shutil.ignore_patterns("_*"))
    assert tested(tmp_path / "download", retyped) == 4
    assert "no record of its training problems" in caplog.text
    assert tested(tmp_path / "download", retyped, train_dataset=toy.traces(1)) == 3


def test_a_runs_cost_covers_its_sampling_and_both_stages(finished_run):
    record = json.loads((finished_run / "_training.json").read_text())
    logs = [json.loads(path.read_text())["history"] for path in finished_run.glob("work/*/_log.json")]
    assert record["sampled_tokens"] >= sum(
        row["num_tokens"] for row in read_jsonl(finished_run / "data/portfolio.jsonl")
    )
    assert record["tokens"] > 3 * sum(max(entry.get("num_tokens", 0) for entry in log) for log in logs) > 0
    bare, _, hab = regrade(finished_run, grader=lambda completion, answer: True)
    saved = hab["payback_requests"] * (bare["mean_tokens"] - hab["mean_tokens"])
    assert saved == pytest.approx(record["tokens"] + record["sampled_tokens"], rel=0.01)


def test_regrading_needs_no_model_and_no_torch(evaluated, tmp_path):
    (tmp_path / "strict.py").write_text("def grade(completion, answer):\n    return False\n")
    flags = ["--regrade", evaluated[0], "--grader", f"{tmp_path}/strict.py:grade", "--output_dir", tmp_path, "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "hab_trainer", "evaluate", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in done.stderr.split()
    assert {json.loads(line)["accuracy"] for line in done.stdout.splitlines()} == {0}
    assert "<del>" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="graded by your own function"):
        regrade(tmp_path)
    assert regrade(tmp_path, grader="hab_trainer:is_correct") == list(evaluated[1].values())
    assert regrade(evaluated[0], dataset=[{**TESTED[0], "answer": "-1"}])[0]["accuracy"] == 7 / 8


def test_files_that_are_not_ours_are_kept(toy_model, finished_run, tmp_path):
    for name in ("answers.jsonl", "evaluation.json"):
        write_jsonl(tmp_path / name, NEW)
    for _ in range(2):
        evaluate(toy_model, NEW, ["bare"], tmp_path, 1)
    assert [read_jsonl(path) for path in tmp_path.glob("*.yours-*")] == [NEW, NEW]
    with pytest.raises(InputError, match="holds a run"):
        evaluate(toy_model, NEW, ["bare"], finished_run, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["draft"]}, "Unknown method 'draft'"),
        ({"methods": ["hab"]}, "not trained with HAB"),
        ({"methods": []}, "is empty"),
        ({"baseline": "concise"}, "not among the methods"),
        ({"num_samples": 2}, "`temperature` above 0"),
        ({"max_new_tokens": 0}, "at least 1"),
        ({"grader": "nowhere.py:grade"}, "Cannot load the grader"),
        ({"grader": lambda completion, answer: 0.5}, "True or False"),
        ({"grader": lambda completion, answer: 1 / 0}, "raised ZeroDivisionError"),
    ],
)
def test_bad_options_are_named(toy_model, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(toy_model, NEW, **{"max_new_tokens": 1} | options)


def test_a_run_folder_without_times_record_or_page_opens(hab, run_flags, finished_run, tmp_path):
    """Format 1 allows all of these to be absent."""
    run = shutil.copytree(
        finished_run,
        tmp_path / "run",
        ignore=shutil.ignore_patterns("_training.json", "evaluation.json", "report.html"),
    )
    for path in run.glob("work/completions/*/*.jsonl"):
        write_jsonl(path, [[key, [sample[:3] for sample in own]] for key, own in read_jsonl(path)])
    for path in run.glob("work/completions/*/routes/*.jsonl"):
        write_jsonl(path, [row[:2] for row in read_jsonl(path)])
    fields = ("method", "question", "answer", "depth", "text", "num_tokens", "finished", "correct")
    write_jsonl(
        run / "data/answers.jsonl",
        [{name: row[name] for name in fields} for row in read_jsonl(run / "data/answers.jsonl")],
    )

    def figures(results):
        return [(row["accuracy"], row["mean_tokens"], row["problems"]) for row in results]

    expected = figures(json.loads((finished_run / "report.json").read_text())["results"])
    assert figures(regrade(run, tmp_path / "regraded")) == expected
    assert evaluate(run, toy.PROBLEMS, ["bare"], max_new_tokens=1)[0]["problems"] == 5
    results = list(map(json.loads, hab("run", *run_flags, "--output_dir", run, "--json")[1].splitlines()))
    assert figures(results) == expected
    assert (results[2]["mean_seconds"], results[2]["payback_requests"]) == (None, None)
    assert not list(run.glob("work/*.yours-*"))
