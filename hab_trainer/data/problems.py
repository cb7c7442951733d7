"""Find the question and the known answer in each row of a dataset."""

import logging
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from typing import Any

from hab_trainer.data.benchmarks import standard_row
from hab_trainer.data.reading import MAX_CELL_CHARACTERS, Row, read_rows
from hab_trainer.data.spreadsheets import header_name
from hab_trainer.errors import InputError, name_rows
from hab_trainer.text.grading import gold_answer

logger = logging.getLogger(__name__)

QUESTION_COLUMNS = ("question", "problem", "input", "prompt")
ANSWER_COLUMNS = ("answer", "target", "label", "final_answer")
PASSAGE_COLUMNS = ("passage", "context", "body")
OPTION_COLUMNS = ("options", "choices")


@dataclass(frozen=True)
class Problem:
    question: str
    answer: str
    solution: str | None = None  # A worked solution, if the data has one.


ProblemSource = str | os.PathLike[str] | Iterable[Row] | Iterable[Problem]


def load_problems(
    source: ProblemSource, question_column: str | None = None, answer_column: str | None = None, split: str = "train"
) -> list[Problem]:
    """The problems of a dataset. Rows with no question or answer are left out, with a warning that names them."""
    name, rows = read_rows(source, split, _header_names(question_column, answer_column))
    if isinstance(rows[0][1], Problem):
        return [problem for _, problem in rows]
    rows = rows if question_column or answer_column else [(number, standard_row(row)) for number, row in rows]
    question_column = find_column(name, rows, question_column, QUESTION_COLUMNS, "question")
    answer_column = find_column(name, rows, answer_column, ANSWER_COLUMNS, "answer")
    problems, first_answers, conflicting = [], dict[str, str](), []
    empty: dict[str, list[int]] = {}
    for number, row in rows:
        question, answer = (_text(name, number, row, column) for column in (question_column, answer_column))
        gold = gold_answer(answer)
        if not question or not gold:
            empty.setdefault(answer_column if question else question_column, []).append(number)
            continue
        if gold.isdecimal() and (options := _options(row)) and not any(gold in option for option in options):
            raise InputError(
                f'{name}, row {number}: "{answer_column}" is {gold}, which is none of the options. '
                "Give the right option's letter or text, not its position."
            )
        solution = answer if "\n" in answer and gold != answer else row.get("solution")
        question = _whole_question(question, row, f"{name}, row {number}")
        if first_answers.setdefault(question, gold) != gold:
            conflicting.append(number)
        problems.append(Problem(question, gold, solution if isinstance(solution, str) else None))
    if conflicting:
        logger.warning("%s, %s: an earlier row gives the same question another answer.", name, name_rows(conflicting))
    faults = "; ".join(f'{name_rows(numbers)}: "{column}" is empty' for column, numbers in empty.items())
    if not problems:
        raise InputError(f"{name}, {faults}. No row has both a question and an answer.")
    if empty:
        logger.warning("%s, %s. Left out %d of %d rows.", name, faults, len(rows) - len(problems), len(rows))
    return problems


def load_questions(source: ProblemSource, question_column: str | None = None) -> list[str]:
    """One question for every row of a dataset that need have no answers."""
    name, rows = read_rows(source, columns=_header_names(question_column))
    if isinstance(rows[0][1], Problem):
        return [problem.question for _, problem in rows]
    rows = rows if question_column else [(number, standard_row(row)) for number, row in rows]
    column = find_column(name, rows, question_column, QUESTION_COLUMNS, "question")
    questions = {number: _text(name, number, row, column) for number, row in rows}
    if empty := [number for number, question in questions.items() if not question]:
        raise InputError(f'{name}, {name_rows(empty)}: "{column}" is empty. Fill it in or remove the row.')
    return [_whole_question(questions[number], row, f"{name}, row {number}") for number, row in rows]


def find_column(name: str, rows: Sequence[tuple[int, Row]], chosen: str | None, usual: Sequence[str], role: str) -> str:
    """The column that the user chose, or the one with a usual name."""
    columns = list(dict.fromkeys(column for _, row in rows for column in row))
    names = [header_name(chosen)] if chosen else usual
    named = [chosen] if chosen and chosen in columns else [column for column in columns if header_name(column) in names]
    candidates = [column for column in named if any(row.get(column) not in (None, "") for _, row in rows)]
    if not candidates:
        wanted = f'"{chosen}"' if chosen else f"{role} ({', '.join(usual)})"
        raise InputError(
            f"{name} has no filled column for the {wanted}. Its columns are {', '.join(map(repr, columns))}. "
            f"Choose one with --{role}_column."
        )
    if any(row.get(column) != row.get(candidates[0]) for column in candidates[1:] for _, row in rows):
        both = " and ".join(map(repr, candidates))
        raise InputError(f"{name}: {both} could each hold the {role}. Choose one with --{role}_column.")
    return candidates[0]


def _header_names(*chosen: str | None) -> set[str]:
    return {*QUESTION_COLUMNS, *ANSWER_COLUMNS, *(header_name(name) for name in chosen if name)}


def _text(name: str, number: int, row: Row, column: str) -> str:
    value = row.get(column)
    if isinstance(value, list | dict):
        raise InputError(f'{name}, row {number}: "{column}" must be text or a number, not a {type(value).__name__}.')
    if isinstance(value, date | time | timedelta):
        raise InputError(
            f'{name}, row {number}: "{column}" is the date or time {value}. A spreadsheet makes one of 3/4 or 1:30. '
            "Format the column as text, and type the value again."
        )
    text = "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value).strip()
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(
            f'{name}, row {number}: "{column}" is longer than {MAX_CELL_CHARACTERS:,} characters, the limit.'
        )
    return text


def _whole_question(question: str, row: Row, where: str) -> str:
    """A question cannot be answered without its passage and options."""
    passages = [text for text in _cells(row, PASSAGE_COLUMNS) if isinstance(text, str) and text.strip() != question]
    whole = "\n".join(line for line in (*passages, question, *_options(row)) if line.strip())
    if len(whole) > MAX_CELL_CHARACTERS:
        raise InputError(f"{where}: question and passage exceed {MAX_CELL_CHARACTERS:,} characters, the limit.")
    return whole


def _options(row: Row) -> list[str]:
    cells = [cell for cell in _cells(row, OPTION_COLUMNS) if cell]
    return [str(option) for cell in cells for option in (cell if isinstance(cell, list) else [cell])]


def _cells(row: Row, names: Sequence[str]) -> list[Any]:
    return [value for column, value in row.items() if header_name(column) in names]
