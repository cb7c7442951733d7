"""The files of an evaluation, and grading them anew. Nothing here needs a model."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hab_trainer.data.problems import ProblemSource, load_problems
from hab_trainer.data.training_record import question_mark
from hab_trainer.errors import InputError
from hab_trainer.evaluation.report import render_report
from hab_trainer.evaluation.results import Answer, Facts, by_problem, check_names, summarise
from hab_trainer.storage import (
    RUN_MANIFEST,
    file_digest,
    keep_aside,
    read_json,
    read_jsonl,
    replacing,
    write_json,
    write_jsonl,
)
from hab_trainer.text.graders import Grader, load_grader
from hab_trainer.text.grading import is_correct

logger = logging.getLogger(__name__)

ANSWERS_FILE, SUMMARY_FILE, PAGE_FILE = "answers.jsonl", "evaluation.json", "report.html"
_NEEDED = {"method", "question", "answer", "depth", "text", "num_tokens", "finished"}


def check_output_dir(folder: Path) -> None:
    if (folder / RUN_MANIFEST).exists():
        raise InputError(f"{folder} holds a run and its own report. Choose another --output_dir.")
    folder.mkdir(parents=True, exist_ok=True)


def save_evaluation(folder: Path, answers: Sequence[Answer], facts: Facts, results: list[dict[str, Any]]) -> None:
    """Replaces an earlier evaluation's files. Any that are not as it wrote them are kept aside."""
    page = render_report(answers, facts, results)
    try:
        written = read_json(folder / SUMMARY_FILE)["digests"] if (folder / SUMMARY_FILE).exists() else {}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        logger.debug("%s is not ours: %r", SUMMARY_FILE, error)
        keep_aside(folder / SUMMARY_FILE)
        written = {}
    for name in (ANSWERS_FILE, PAGE_FILE):
        if (folder / name).exists() and file_digest(folder / name) != written.get(name):
            keep_aside(folder / name)
    write_jsonl(folder / ANSWERS_FILE, answers)
    with replacing(folder / PAGE_FILE) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    digests = {name: file_digest(folder / name) for name in (ANSWERS_FILE, PAGE_FILE)}
    write_json(folder / SUMMARY_FILE, {"results": results, "facts": asdict(facts), "digests": digests})


def regrade(
    folder: str | os.PathLike[str],
    output_dir: str | os.PathLike[str] | None = None,
    *,
    grader: str | Grader | None = None,
    dataset: ProblemSource | None = None,
    baseline: str | None = None,
) -> list[dict[str, Any]]:
    """Grade again the answers that `evaluate` or `hab run` saved in `folder`. Returns what `evaluate` does.

    Args:
        output_dir: Receives the new grades, figures and report.
        dataset: The same problems with corrected answers. By default the saved answers stand.
        baseline: Another method to compare with.
    """
    source, grade = Path(folder).expanduser(), load_grader(grader)
    source = source / "data" if (source / RUN_MANIFEST).exists() else source
    answers, summary = _read_answers(source / ANSWERS_FILE), source / SUMMARY_FILE
    facts = Facts(**read_json(summary)["facts"]) if summary.exists() else Facts()
    if facts.own_grader and not grader:
        raise InputError(
            f'{folder} was graded by your own function. Give that as the grader, or "hab_trainer:is_correct".'
        )
    facts = replace(facts, baseline=baseline or facts.baseline, own_grader=grade is not is_correct)
    check_names(list(by_problem(answers)), facts.baseline)
    known = {question_mark(p.question): p.answer for p in load_problems(dataset, split="test")} if dataset else {}
    if dataset and not any(question_mark(row["question"]) in known for row in answers):
        raise InputError(f"The dataset has none of the questions that were answered in {folder}.")
    for row in answers:
        row["answer"] = known.get(question_mark(row["question"]), row["answer"])
        row["correct"] = grade(row["text"], row["answer"])
    results = summarise(answers, facts)
    if output_dir:
        check_output_dir(Path(output_dir).expanduser())
        save_evaluation(Path(output_dir).expanduser(), answers, facts, results)
    return results


def _read_answers(path: Path) -> list[dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"There is no {path}. Give the output folder of `hab evaluate` or of a finished `hab run`.")
    answers = read_jsonl(path)
    passes: dict[tuple[str, int | None], list[str]] = {}
    for number, row in enumerate(answers, 1):
        if missing := _NEEDED - row.keys():
            raise InputError(f'{path}, row {number}: "{min(missing)}" is missing.')
        passes.setdefault((row["method"], row.get("sample")), []).append(row["question"])
    if len(set(map(tuple, passes.values()))) != 1:
        raise InputError(f"{path}: the methods must answer the same questions in the same order.")
    return answers
