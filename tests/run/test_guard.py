"""`hab run` with its defaults: the effort dial, the accuracy guard and the figures by difficulty."""

import json
import shutil

import pytest

from hab_trainer import HABPipeline, InputError, evaluate, regrade
from hab_trainer.cli.main import main
from hab_trainer.run import guard, stage
from hab_trainer.run.config import RunConfig
from hab_trainer.run.guard import choose_effort, router_helps
from hab_trainer.run.split import split_problems
from hab_trainer.storage import read_jsonl, write_jsonl
from tests import toy
from tests.processes import python, ranks

# Stands for the answer of a validation problem, where each test's grader decides which efforts hold.
OPEN = "open"


def is_memorised(completion):
    """Most other samples are gibberish, which differs between processors and teaches the toy to ramble."""
    return any(completion == problem["solution"] for problem in toy.PROBLEMS)


def lenient(completion, answer):
    return answer == OPEN or is_memorised(completion)


def wants_detail(completion, answer):
    """Brief solutions fail it, as they would on a task that needs its reasoning."""
    if answer != OPEN:
        return is_memorised(completion)
    return all(words in completion for words in ("Let us go", "We need to keep", "Next,", "so we must"))


@pytest.fixture(scope="module")
def guard_flags(default_flags, problems_file, tmp_path_factory):
    split = split_problems(RunConfig(model="m", dataset=str(problems_file), output_dir="o"), with_validation=True)
    held_out, path = {problem.question for problem in split.validation}, tmp_path_factory.mktemp("data") / "open.jsonl"
    write_jsonl(path, [row | {"answer": OPEN} if row["question"] in held_out else row for row in toy.PROBLEMS])
    return [*default_flags, "--dataset", str(path), "--grader", f"{__name__}:lenient", "--num_train_epochs", "24"]


@pytest.fixture(scope="module")
def guarded(guard_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    assert main(["run", *guard_flags, "--output_dir", str(folder)]) == 0
    return folder


def report(folder):
    return json.loads((folder / "report.json").read_text())


def is_mostly_detailed(folder, **options):
    """What the toy says on its training problems holds across its seeds. How long it goes on does not."""
    questions = [row["prompt"][0]["content"] for row in read_jsonl(folder / "data/traces.jsonl")]
    solutions = HABPipeline.from_pretrained(folder)(questions, max_new_tokens=200, **options)
    return sum(wants_detail(solution.text, OPEN) for solution in solutions) > len(questions) / 2


def results(baseline, *efforts):
    names = ("bare", "effort_low", "effort_medium", "effort_high")
    rows = zip(names, (baseline, *efforts), (120, 40, 55, 70), strict=True)
    return [{"method": name, "problems": 100, "accuracy": right / 100, "mean_tokens": n} for name, right, n in rows]


@pytest.mark.parametrize(
    ("correct", "effort", "warns"),
    [
        ((57, 56, 60, 60), "low", False),
        ((57, 55, 56, 60), "medium", False),
        ((57, 50, 52, 57), "high", False),
        ((57, 40, 50, 45), "medium", True),
        ((57, 50, 50, 50), "low", True),
        ((57, 46, 50, 45), "low", True),
        ((57, 44, 48, 50), "medium", True),
    ],
)
def test_the_cheapest_effort_that_holds_is_chosen_or_else_the_cheapest_near_the_best(caplog, correct, effort, warns):
    assert choose_effort(results(*correct), 0.01) == effort
    assert ("No effort held" in caplog.text) == warns


@pytest.mark.parametrize(
    ("unrouted", "routed", "helps"),
    [
        ((57, 100), (56, 65), True),
        ((57, 100), (56, 75), False),
        ((47, 112), (48, 94), False),
        ((57, 2000), (57, 1800), True),
        ((57, 2000), (60, 1940), False),
        ((57, 100), (55, 60), False),
        ((50, 100), (56, 120), True),
        ((50, 100), (51, 200), False),
        ((51, 114), (47, 60), False),
        ((51, 100), (51, 65), True),
    ],
)
def test_the_router_must_gain_accuracy_that_is_lacking_or_save_more_than_it_reads(unrouted, routed, helps):
    rows = [
        {"problems": 100, "accuracy": right / 100, "mean_tokens": tokens}
        for right, tokens in ((57, 160), unrouted, routed)
    ]
    assert router_helps(*rows, 0.01, reads=100) == helps


def test_a_router_that_does_not_help_is_asked_only_on_request(hab, guard_flags, guarded, tmp_path, monkeypatch):
    # No router saves every token.
    monkeypatch.setattr(guard, "_CLEAR_SAVING", 1)
    folder, question = shutil.copytree(guarded, tmp_path / "run"), toy.PROBLEMS[0]["question"]
    command = ["run", *guard_flags, "--output_dir", folder, "--methods", "bare", "hab", "hab_routed"]
    assert hab(*command)[0] == 0
    assert hab("export", "--model", folder, "--output_dir", tmp_path / "merged")[0] == 0
    for model in (folder, tmp_path / "merged"):
        pipeline = HABPipeline.from_pretrained(model)
        assert [(depth, request.prompt[0]["content"]) for depth, request in pipeline.plan([question])] == [
            (None, question)
        ]
        (depth,) = pipeline.route([question])
        assert pipeline(question, depth=depth, max_new_tokens=1).depth == depth
    asked = {(row["method"], bool(row["depth"])) for row in read_jsonl(folder / "data/answers.jsonl")}
    assert asked == {("bare", False), ("hab", False), ("hab_routed", True)}
    assert report(folder)["routes"] is False
    assert "without the router" in (folder / "report.html").read_text()

    assert hab(*command, "--keep_router")[0] == 0
    assert HABPipeline.from_pretrained(folder)(question, max_new_tokens=1).depth == depth
    assert report(folder)["routes"] is True
    assert report(folder)["validation"][-1]["method"] == "adapter_only"


def test_where_every_effort_holds_the_bare_question_gets_the_cheapest(guarded):
    chosen, validated = report(guarded)["effort"], {row["method"]: row for row in report(guarded)["validation"]}
    assert list(validated) == ["bare", "effort_low", "effort_medium", "effort_high", "hab_routed"]
    low, medium, high = (validated[f"effort_{effort}"]["mean_tokens"] for effort in ("low", "medium", "high"))
    # With some seeds the toy rambles at low effort. The report then has the figures of a second model.
    assert chosen != "low" or low <= min(medium, high)
    assert is_mostly_detailed(guarded) == (chosen != "low")
    assert not is_mostly_detailed(guarded, effort="low")
    assert HABPipeline.from_pretrained(guarded).effort == chosen
    assert len(list(guarded.glob("work/budget-*"))) == (1 if chosen == "low" else 2)
    assert all(row["detailed"] for row in read_jsonl(guarded / "data/traces.jsonl"))
    assert "4 validation problems" in (guarded / "report.html").read_text()


def test_where_brevity_costs_accuracy_the_bare_question_gets_more_effort(hab, guard_flags, guarded, tmp_path):
    folder = shutil.copytree(guarded, tmp_path / "run")
    command = ["run", *guard_flags, "--output_dir", folder, "--grader", f"{__name__}:wants_detail", "--json"]
    status, out, _ = hab(*command, "--methods", "bare", "adapter_only", "effort_low")
    assert status == 0
    assert [json.loads(line)["method"] for line in out.splitlines()] == ["bare", "adapter_only", "effort_low"]
    assert report(folder)["effort"] in ("medium", "high")
    assert is_mostly_detailed(folder)
    assert not is_mostly_detailed(folder, effort="low")
    before = {path: path.stat().st_mtime_ns for path in folder.glob("work/*/**/*.*")}
    assert hab(*command, "--methods", "bare", "adapter_only", "effort_low")[1] == out
    assert {path: path.stat().st_mtime_ns for path in folder.glob("work/*/**/*.*")} == before


def test_validation_problems_are_neither_trained_nor_tested_on(guarded):
    trained = {row["question"] for row in read_jsonl(guarded / "data/portfolio.jsonl")}
    (row,) = evaluate(guarded, toy.PROBLEMS, ["hab"], max_new_tokens=1)
    assert (len(trained), report(guarded)["validation"][0]["problems"], row["problems"]) == (15, 4, 5)


def test_a_small_run_validates_on_problems_that_it_would_not_use(problems_file):
    config = RunConfig(model="m", dataset=str(problems_file), output_dir="o", max_train_problems=3)
    split = split_problems(config, with_validation=True)
    assert split.train == split_problems(config, with_validation=False).train
    assert len(split.validation) == 3


def test_a_lone_training_problem_is_not_spent_on_validation(tmp_path):
    write_jsonl(tmp_path / "two.jsonl", toy.PROBLEMS[:2])
    split = split_problems(RunConfig(model="m", dataset=str(tmp_path / "two.jsonl"), output_dir="o"), True)
    assert list(map(len, split[:3])) == [1, 0, 1]


def test_figures_by_difficulty_follow_the_base_models_solve_rate(toy_model, guarded, tmp_path):
    problems = [*toy.PROBLEMS[:6], *({**problem, "answer": "123456"} for problem in toy.PROBLEMS[6:8])]
    (row,) = evaluate(toy_model, problems, ["bare"], tmp_path, 200, difficulty_samples=4, dtype="float32")
    groups = row["by_difficulty"]
    assert (groups["easy"]["accuracy"], groups["hard"]["accuracy"], groups["hard"]["problems"]) == (1, 0, 2)
    assert sum(group["problems"] for group in groups.values()) == 8
    assert regrade(tmp_path) == [row]
    assert "By difficulty" in (guarded / "report.html").read_text()
    with pytest.raises(InputError, match="not trained with HAB"):
        evaluate(toy_model, problems, ["effort_low"])


def test_two_ranks_under_zero3_go_through_the_guard(default_flags, tmp_path):
    sharded = ["--deepspeed", "ds_configs/zero3.json", "--max_steps", 4]
    python(*ranks(2), "-m", "hab_trainer", "run", *default_flags, *sharded, "--output_dir", tmp_path)
    assert HABPipeline.from_pretrained(tmp_path).effort == report(tmp_path)["effort"]
    assert len(report(tmp_path)["validation"]) == 5


def test_on_a_cpu_rows_go_one_by_one_and_only_large_batches_recompute(monkeypatch):
    monkeypatch.setattr(stage, "must_use_cpu", lambda: True)
    monkeypatch.setattr(stage, "has_fast_bf16", lambda device: False)
    rows, small = ["a" * 2000], {"activation_checkpointing": False}
    one_by_one = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8}
    assert stage.fitted_to_cpu({}, rows) == small | one_by_one
    assert stage.fitted_to_cpu({"gradient_accumulation_steps": 2}, rows) == {"gradient_accumulation_steps": 2}


def test_an_unknown_effort_is_told_how_to_turn_the_dial_off(hab, default_flags, tmp_path):
    status, _, error = hab("run", *default_flags, "--effort", "off", "--output_dir", tmp_path)
    assert (status, "auto, low, medium, high or none" in error) == (2, True)
