"""Each answer's grade and tokens without any problem's text, so that they can be committed."""

import csv
from pathlib import Path

from hab_trainer.data.training_record import question_mark
from hab_trainer.storage import read_jsonl

_COLUMNS = ("method", "problem", "correct", "num_tokens", "finished", "solve_rate")


def write_grades(answers: Path, target: Path) -> None:
    """A problem is named by its `question_mark`, which joins the pieces of a long comparison."""
    with target.open("w", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | {"problem": question_mark(row["question"])} for row in read_jsonl(answers))
