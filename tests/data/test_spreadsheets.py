import csv
import io
from datetime import date

import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from hab_trainer import InputError
from hab_trainer.data.problems import Problem, load_problems

ANSWERS = ["025", "1,000", "3/4", "35.0", "50%", "NA", "七"]
PROBLEMS = [Problem(f'Take a, b; or "c",\nthen {place}?', answer) for place, answer in enumerate(ANSWERS)]
ROWS = [[problem.question, problem.answer] for problem in PROBLEMS]
ABOVE = [[], ["Questions, week 3"], ["Question"], ["exported", "2026"], ["", "", ""]]


@given(st.sampled_from(",;\t"), st.lists(st.sampled_from(ABOVE), max_size=3), st.booleans(), st.booleans())
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path_factory, delimiter, above, padded, joined):
    table = [[" Question", "ANSWER "], *ROWS[:3], [], ["", ""], *[[" Question", "ANSWER "]] * joined, *ROWS[3:]]
    rows = [["", *row, ""] if padded else row for row in table]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(above + rows)
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes(text.getvalue().encode("utf-8-sig"))
    assert load_problems(path) == PROBLEMS


def save_workbook(path, **sheets):
    workbook = Workbook()
    workbook.active.append(["Read me first"])
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row[:2])
            for style in row[2:]:
                sheet.cell(sheet.max_row, 2).number_format = style
    workbook.save(path)
    return path


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    numbers = [["a", 0.07, "0%"], ["b", 25, "000"], ["c", 0.1 + 0.2], ["d", 1200.0], ["e", 1e-7]]
    path = save_workbook(tmp_path / "rows.xlsx", Data=[["Week 3"], [], ["Problem", "Answer"], *ROWS, *numbers])
    assert [problem.answer for problem in load_problems(path)] == [*ANSWERS, "7%", "025", "0.3", "1200", "0.0000001"]


@pytest.mark.parametrize(
    ("value", "style", "answer"),
    [
        (35, "0.0", "35.0"),
        (1000, "#,##0", "1,000"),
        (0.75, "# ?/?", "3/4"),
        (0.125, "0.0%", "12.5%"),
        (0.125, "0.0", "0.125"),
    ],
)
def test_a_number_keeps_its_format_and_its_hidden_digits(tmp_path, value, style, answer):
    path = save_workbook(tmp_path / "rows.xlsx", Data=[["question", "answer"], ["a", value, style]])
    assert load_problems(path)[0].answer == answer


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('"Hi is a word\t2\nA nail of 3"\t5\n', "row 2: a quoted cell holds tabs and line breaks"),
        ("Why?\t1\nWhy?\t1\nWhy?\t2\n", "row 4: an earlier row gives the same question another answer"),
    ],
)
def test_rows_that_may_be_lost_in_others_are_named(tmp_path, caplog, rows, message):
    (tmp_path / "rows.tsv").write_text(f"question\tanswer\n{rows}")
    load_problems(tmp_path / "rows.tsv")
    assert message in caplog.text


def test_an_ambiguous_workbook_names_the_cause(tmp_path):
    header = ["question", "answer"]
    path = save_workbook(tmp_path / "rows.xlsx", Train=[header, *ROWS], Test=[header, ["Half?", date(2026, 1, 2)]])
    with pytest.raises(InputError, match=r"Choose one, as in .*rows.xlsx\[Train\]"):
        load_problems(path)
    assert load_problems(f"{path}[Train]") == PROBLEMS
    with pytest.raises(InputError, match='row 2: "answer" is the date'):
        load_problems(f"{path}[Test]")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.csv", "Title\n\nquestion,answer\na,1\nb, c,2\n", "row 5: more cells than the header"),
        ("rows.csv", "question,answer,answer\na,1,2\n", 'two columns are named "answer"'),
        ("rows.csv", 'question,answer\n"a,1\nb,2\n', "line 3: .* Check the quotes"),
        ("rows.csv", "Frage;Antwort\na;1\n", "Its columns are 'Frage', 'Antwort'"),
        ("rows.jsonl", '```json\n{"question": "a"}\n```\n', "row 1: .* Remove the code fence"),
        ("rows.json", '[\n// mine\n{"question": "a"}]', "line 2: .* Remove the comment"),
        ("rows.xlsx", "question,answer\n", "no Excel workbook"),
        ("rows.json", '{"question": "a"}\n{"question": "b"}\n', "line 2: .* named right"),
        pytest.param("rows.jsonl", f'{{"question": "{"a" * 2**21}", "answer": 1}}', "row 1: .* the limit", id="long"),
        pytest.param("rows.csv", f"question,answer\n{'a' * 2**21},1\n", "line 2: field larger", id="long cell"),
        pytest.param(
            "rows.json",
            f'[{{"context": "{"a" * 2**21}", "question": "b", "answer": 1}}]',
            "row 1: .* the limit",
            id="passage",
        ),
    ],
)
def test_faults_name_the_place_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load_problems(tmp_path / name)


def test_a_long_passage_is_read_and_a_huge_file_is_not(tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"question,answer\n{'a' * 200_000},1\n")
    assert len(load_problems(path)[0].question) == 200_000
    with path.open("ab") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="larger than 1 GiB"):
        load_problems(path)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    rows = [{"question": f"{row} {'a' * 10_000}", "answer": "1"} for row in range(200)]
    Dataset.from_list(rows).to_parquet(tmp_path / "rows.parquet")
    workbook = Workbook()
    for row in (rows[0], *(row.values() for row in rows)):
        workbook.active.append(list(row))
    workbook.save(tmp_path / "rows.xlsx")
    monkeypatch.setattr("hab_trainer.data.reading.MAX_FILE_BYTES", 10**6)
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 10**6
        with pytest.raises(InputError, match="unpacked, the limit"):
            load_problems(path)


def test_a_chosen_column_is_found_however_its_name_was_typed(tmp_path):
    (tmp_path / "p.csv").write_text("Exercises\nÉnoncé\xa0court,Answer\nWhy?,2\n", encoding="utf-8")
    (problem,) = load_problems(tmp_path / "p.csv", question_column="e\u0301nonce\u0301 court")
    assert (problem.question, problem.answer) == ("Why?", "2")
