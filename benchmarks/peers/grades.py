"""Each answer's grade and tokens without any problem's text, so that they can be committed.

As a command, it joins such files and prints the table of the problems that every chosen method answered.
"""

import argparse
import csv
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hab_trainer.data.training_record import question_mark
from hab_trainer.errors import InputError
from hab_trainer.evaluation.results import Facts, check_names, summarise
from hab_trainer.evaluation.tables import BRIEF, table
from hab_trainer.storage import read_jsonl
from hab_trainer.trainer.card import markdown_table

_COLUMNS = ("method", "problem", "correct", "num_tokens", "finished", "solve_rate")


def write_grades(answers: Path, target: Path) -> None:
    """A problem is named by its `question_mark`, which joins the pieces of a long comparison."""
    with target.open("w", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | {"problem": question_mark(row["question"])} for row in read_jsonl(answers))


def compare(
    files: Sequence[Path], methods: Sequence[str] | None, baseline: str | None, repeats: bool = False
) -> list[dict[str, Any]]:
    """With `repeats`, each file is a run of its own, and a problem's grade is its mean over them."""
    runs = [_joined([file]) for file in files] if repeats else [_joined(files)]
    methods = methods or list(runs[0])
    baseline = check_names(methods, baseline)
    passes = [(sample, method, run.get(method, {})) for sample, run in enumerate(runs) for method in methods]
    shared = [problem for problem in runs[0].get(baseline, ()) if all(problem in grades for *_, grades in passes)]
    if not shared:
        known = ", ".join(method for method in runs[0] if all(method in run for run in runs))
        raise InputError(f"No problem has a grade for each of {', '.join(methods)}. The files have {known}.")
    answers = [
        {"method": method, "sample": sample, "depth": None, **grades[problem]}
        for sample, method, grades in passes
        for problem in shared
    ]
    return summarise(answers, Facts(baseline))


def _joined(files: Sequence[Path]) -> dict[str, dict[str, dict[str, Any]]]:
    """Grades by method, then by problem."""
    grades: dict[str, dict[str, dict[str, Any]]] = {}
    for file in files:
        for method, problem, grade in _read(file):
            if grades.setdefault(method, {}).setdefault(problem, grade) != grade:
                raise InputError(f"{file} grades {method} differently on problem {problem}, so it is of another run.")
    return grades


def _read(file: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for row in csv.DictReader(file.read_text().splitlines()):
        if missing := [name for name in _COLUMNS if name not in row]:
            raise InputError(f'{file} has no column "{missing[0]}".')
        flags = {name: row[name] == "True" for name in ("correct", "finished")}
        yield row["method"], row["problem"], flags | {"num_tokens": int(row["num_tokens"])}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.peers.grades", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--methods", nargs="+", help="By default all that the files have.")
    parser.add_argument("--baseline", help="By default bare, or else the first method.")
    parser.add_argument("--repeats", action="store_true", help="Average the files, as runs with other seeds.")
    options = parser.parse_args(argv)
    results = compare(options.files, options.methods, options.baseline, options.repeats)
    print(markdown_table(table(results, BRIEF, kind="shared")))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(str(error))
