import pytest
from datasets import Dataset

from hab_trainer import InputError, prepare_budget_dataset, prepare_router_dataset, sample_portfolio
from hab_trainer.data.problems import Problem, load_problems
from tests import toy


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.jsonl", '\ufeff{"input": "Größe?", "target": 35.0}\r\n\r\n'),
        ("rows.json", '[{"problem": "Größe?", "answer": "35.0"}]'),
        ("rows.csv", "\ufeffQuestion,Answer\r\nGröße?,35.0\r\n"),
        ("rows.tsv", "prompt\tlabel\nGröße?\t35.0\n"),
    ],
)
def test_text_files_are_read_as_written(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert load_problems(tmp_path / name) == [Problem("Größe?", "35.0")]


def test_parquet_and_saved_datasets_are_read(tmp_path):
    dataset = Dataset.from_dict({"question": ["How many?"], "answer": ["025"]})
    dataset.to_parquet(tmp_path / "rows.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    for source in (dataset, tmp_path / "rows.parquet", tmp_path / "saved"):
        assert load_problems(source) == [Problem("How many?", "025")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"question": "a", "answer": 1}\n{"question": ', r"rows.jsonl, row 2: not valid JSON"),
        ('{"question": "a", "problem": "b", "answer": 1}', "'question' and 'problem' could each hold the question"),
        ('{"question": "a", "answer": [1, 2]}', 'row 1: "answer" must be text or a number'),
        ("[1]", "row 1: expected an object"),
    ],
)
def test_faults_name_the_row_and_the_cause(tmp_path, content, message):
    (tmp_path / "rows.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        load_problems(tmp_path / "rows.jsonl")


def test_rows_without_an_answer_are_counted(caplog):
    assert len(load_problems([{"question": "a", "answer": 0}, {"question": "b", "answer": " "}])) == 1
    assert 'row 2: "answer" is empty. Left out 1 of 2 rows' in caplog.text


def test_labels_come_from_the_fewest_steps_and_traces_from_the_fewest_tokens():
    columns = ("question", "completion", "correct", "num_steps", "num_tokens")
    samples = [
        ("a", "wrong", False, 1, 1),
        ("a", "few steps", True, 2, 30),
        ("a", "few tokens", True, 3, 20),
        ("b", "", False, 1, 1),
    ]
    portfolio = [dict(zip(columns, sample, strict=True)) for sample in samples]
    assert prepare_router_dataset(portfolio, "gsm8k").to_list() == [
        {"prompt": "a", "depth": "medium", "num_steps": 2, "depth_scheme": "1,2"}
    ]
    assert [row["completion"][0]["content"] for row in prepare_budget_dataset(portfolio)] == ["few tokens"]


def test_a_sample_that_was_cut_off_is_not_correct(toy_model):
    (problem,) = toy.PROBLEMS[:1]
    settings = {"temperature": 0, "samples_per_depth": 0, "bare_samples": 1}
    (whole,) = sample_portfolio(toy_model, [problem], **settings)
    (cut,) = sample_portfolio(toy_model, [problem], max_new_tokens=whole["num_tokens"] - 1, **settings)
    assert (whole["completion"], whole["correct"]) == (problem["solution"], True)
    assert (cut["completion"], cut["correct"]) == (problem["solution"], False)


def test_a_question_comes_with_its_passage_and_options():
    row = {"Body": "Al has 3.", "Question": "How many?", "Choices": ["(A) 3", "(B) 4"], "Answer": "A"}
    assert load_problems([row]) == [Problem("Al has 3.\nHow many?\n(A) 3\n(B) 4", "A")]
    with pytest.raises(InputError, match=r"row 1.*not its position"):
        load_problems([row | {"Answer": 1}])


def test_a_portfolio_saved_as_csv_keeps_its_grades(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "question,completion,correct,num_steps,num_tokens\na,no,False,1,9\na,yes,True,2,10"
    )
    assert prepare_budget_dataset(tmp_path / "rows.csv")[0]["completion"][0]["content"] == "yes"


def test_giving_up_beaten_samples_changes_no_label_and_no_trace(toy_model):
    settings = {"temperature": 1.1, "max_new_tokens": 250}
    short, whole = (
        sample_portfolio(toy_model, toy.PROBLEMS, stop_beaten_samples=on, **settings) for on in (True, False)
    )
    assert len(short) < len(whole)
    for prepare in (prepare_router_dataset, prepare_budget_dataset):
        assert prepare(short).to_list() == prepare(whole).to_list()
