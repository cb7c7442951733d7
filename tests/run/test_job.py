import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from hab_trainer import HABPipeline
from hab_trainer.storage import read_jsonl, write_jsonl
from tests import toy


@pytest.fixture
def rerun(finished_run, tmp_path):
    return Path(shutil.copytree(finished_run, tmp_path / "run"))


def work(folder):
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in folder.glob("work/*/**/*.*")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_reports_on_problems_that_it_did_not_train_on(finished_run):
    results = {row["method"]: row for row in json.loads((finished_run / "report.json").read_text())["results"]}
    answers = read_jsonl(finished_run / "data/answers.jsonl")
    trained = {row["question"] for row in read_jsonl(finished_run / "data/portfolio.jsonl")}
    assert (len(trained), len(answers)) == (19, 15)
    assert not trained & {row["question"] for row in answers}
    assert list(results) == ["bare", "cot", "hab"]
    assert results["bare"]["accuracy"] == 1
    assert results["hab"]["mean_tokens"] < 0.7 * results["bare"]["mean_tokens"]


def test_the_pipeline_gives_the_answers_that_were_reported(finished_run):
    reported = [row for row in read_jsonl(finished_run / "data/answers.jsonl") if row["method"] == "hab"]
    pipeline = HABPipeline.from_pretrained(finished_run, dtype="float32")
    solutions = pipeline([row["question"] for row in reported], max_new_tokens=200)
    assert [(s.text, s.depth) for s in solutions] == [(row["text"], row["depth"]) for row in reported]


def test_a_second_run_redoes_nothing_and_prints_the_table(hab, run_flags, rerun):
    before = work(rerun)
    status, out, _ = hab("run", *run_flags, "--output_dir", rerun, "--logging_steps", 3)
    assert status == 0
    assert all(text in out for text in ("5 test problems", "bare question", "chain of thought", "HAB", "100.0%"))
    assert work(rerun) == before


@pytest.mark.parametrize(
    ("change", "redone"),
    [(["--target_retention", 0.9], {"budget"}), (["--router_num_train_epochs", 1], {"router", "budget"})],
)
def test_a_changed_setting_redoes_only_what_it_affects(hab, run_flags, rerun, change, redone):
    before = work(rerun)
    status, out, _ = hab("run", *run_flags, "--output_dir", rerun, "--json", *change)
    assert status == 0
    assert [json.loads(line)["method"] for line in out.splitlines()] == ["bare", "cot", "hab"]
    after = work(rerun)
    assert before.items() < after.items()
    new = after.keys() - before.keys()
    assert {name.split("/")[1].split("-")[0] for name in new} == {"completions", *redone}
    # The trained model's answers, and none of the base model's.
    assert not {Path(name).parent for name in new} & {Path(name).parent for name in before}


def test_a_file_that_the_user_edited_is_kept(hab, run_flags, rerun):
    (rerun / "README.md").write_text("my notes")
    assert hab("run", *run_flags, "--output_dir", rerun)[0] == 0
    assert (rerun / "README.md.yours-1").read_text() == "my notes"


def test_the_paper_recipe_runs(hab, run_flags, rerun):
    recipe = ["--config", "examples/recipes/paper.yaml", "--max_steps", 2]
    assert hab("run", *run_flags, "--output_dir", rerun, *recipe)[0] == 0
    assert json.loads((rerun / "controller.json").read_text())["target"] is None
    assert json.loads((rerun / "adapter_config.json").read_text())["lora_dropout"] == 0.1


def test_prepare_can_label_depths_from_solutions_or_a_teacher(hab, run_flags, rerun, toy_model):
    status, out, _ = hab("prepare", *run_flags, "--output_dir", rerun, "--depth_labels", "solutions", "--json")
    assert (status, json.loads(out)["problems"]) == (0, 19)
    steps = {problem["question"]: problem["solution"].count("\n\n") + 1 for problem in toy.PROBLEMS}
    assert all(row["num_steps"] == steps[row["prompt"]] for row in read_jsonl(rerun / "data/depths.jsonl"))
    before = work(rerun)
    assert hab("prepare", *run_flags, "--output_dir", rerun, "--teacher", toy_model)[0] == 0
    assert len(work(rerun)) > len(before)


def test_test_problems_are_taken_out_of_the_training_set(hab, run_flags, rerun, tmp_path, caplog):
    write_jsonl(tmp_path / "test.jsonl", [{**row, "question": row["question"].upper()} for row in toy.PROBLEMS[:20]])
    _, out, _ = hab("prepare", *run_flags, "--output_dir", rerun, "--eval_dataset", tmp_path / "test.jsonl", "--json")
    assert json.loads(out)["problems"] == 4
    assert "20 problems" in caplog.text


def test_the_folder_of_another_run_is_refused_untouched(hab, run_flags, rerun, tmp_path):
    toy.save_random_model(tmp_path / "other", toy.build_tokenizer())
    write_jsonl(tmp_path / "other.jsonl", toy.PROBLEMS[1:])
    before = contents(rerun)
    for part, other in (("model", "other"), ("dataset", "other.jsonl")):
        status, _, error = hab("run", *run_flags, "--output_dir", rerun, f"--{part}", tmp_path / other)
        assert (status, f"holds a run of another {part}" in error) == (2, True)
    assert contents(rerun) == before


def test_a_folder_with_other_files_is_refused_untouched(hab, run_flags, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    status, _, error = hab("run", *run_flags, "--output_dir", tmp_path)
    assert (status, "is not empty" in error) == (2, True)
    assert contents(tmp_path) == {tmp_path / "README.md": b"mine"}


def test_a_folder_in_use_or_of_a_newer_format_is_refused(hab, run_flags, rerun):
    with FileLock(rerun / ".hab.lock"):
        assert "Another run is using" in hab("run", *run_flags, "--output_dir", rerun)[2]
    (rerun / "hab_run.json").write_text('{"format_version": 99}')
    assert "newer hab-trainer" in hab("run", *run_flags, "--output_dir", rerun)[2]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([{"question": "1 + 1?", "result": 2}], [], "no filled column for the answer"),
        ([], [], "is empty"),
        (toy.PROBLEMS[:1], [], "no problem left to train on"),
        (toy.PROBLEMS, ["--target_retention", 2], "`target_retention` must be"),
        (toy.PROBLEMS, ["--learning_rate", -1], "`learning_rate` must be"),
        (toy.PROBLEMS, ["--gradient_accumulation_steps", 0], "`gradient_accumulation_steps` must be"),
        (toy.PROBLEMS, ["--packing"], "`packing` cannot be used"),
        (toy.PROBLEMS, ["--lora_target_modules", "q_prj"], "q_prj"),
        (toy.PROBLEMS, ["--load_in_4bit", "--use_peft", "false"], "only through an adapter"),
        (toy.PROBLEMS, ["--load_in_4bit", "--load_in_8bit"], "at the same time"),
        (toy.PROBLEMS, ["--report_to", "nowhere"], "nowhere"),
        (toy.PROBLEMS, ["--router", "x"], "--router is the run's to decide"),
        (toy.PROBLEMS, ["--depth_scheme", "4,2"], "short_max < medium_max"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(hab, run_flags, tmp_path, rows, flags, message):
    write_jsonl(tmp_path / "rows.jsonl", rows)
    status, _, error = hab(
        "run", *run_flags, "--dataset", tmp_path / "rows.jsonl", "--output_dir", tmp_path / "out", *flags
    )
    assert status == 2
    assert message in error
    assert not (tmp_path / "out").exists()


def test_a_model_with_no_chat_template_is_refused(hab, run_flags, toy_model, tmp_path):
    shutil.copytree(toy_model, tmp_path / "base", ignore=shutil.ignore_patterns("*.jinja"))
    status, _, error = hab("run", *run_flags, "--model", tmp_path / "base", "--output_dir", tmp_path / "out")
    assert (status, "has no chat template" in error) == (2, True)
    assert not (tmp_path / "out").exists()


def test_no_correct_sample_stops_before_training_and_keeps_the_samples(hab, run_flags, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", [{**row, "answer": "123456"} for row in toy.PROBLEMS[:5]])
    status, _, error = hab("run", *run_flags, "--dataset", tmp_path / "rows.jsonl", "--output_dir", tmp_path / "out")
    assert (status, "None of the 24 sampled solutions is correct" in error) == (2, True)
    assert len(read_jsonl(tmp_path / "out/data/portfolio.jsonl")) == 24


def test_the_plan_comes_first_and_a_forecast_during_sampling(hab, run_flags, tmp_path, caplog):
    assert hab("run", *run_flags, "--max_steps", 1, "--max_eval_problems", 1, "--output_dir", tmp_path)[0] == 0
    plan, forecast, *_ = (record.message for record in caplog.records if record.name.startswith("hab_trainer.run"))
    assert "1. Sample 6 solutions of each of 19 problems" in plan
    assert forecast.startswith("The whole run will take roughly")


@pytest.mark.parametrize("name", ["_traces.jsonl.partial", "_adapter_model.safetensors.partial"])
def test_a_full_disk_says_how_to_go_on_and_loses_nothing(hab, run_flags, rerun, name):
    before, full = work(rerun), rerun / ("work" if "traces" in name else "") / name
    (rerun / "adapter_model.safetensors").unlink()
    full.symlink_to("/dev/full")
    status, _, error = hab("run", *run_flags, "--output_dir", rerun)
    assert (status, "Free some space. Give the same command again" in error) == (2, True)
    full.unlink()
    assert hab("run", *run_flags, "--output_dir", rerun)[0] == 0
    assert work(rerun) == before
