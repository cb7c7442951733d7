"""The Hub cannot be reached from the tests, so `load_dataset` returns made-up rows in each benchmark's columns."""

import datasets
import pytest
from datasets import Dataset, DatasetDict

from hab_trainer import InputError
from hab_trainer.data.problems import load_problems

LOGIQA = {"context": "All As are Bs.", "query": "So?", "options": ["No B.", "Some B."], "correct_option": 1}
MATH = {"problem": "Half of 1?", "level": "Level 1", "type": "Algebra", "solution": r"It is $\boxed{\frac{1}{2}}$."}
HUB = {
    ("openai/gsm8k", "main", None): {
        split: {"question": split, "answer": "So.\n#### 3"} for split in ("train", "test")
    },
    ("DigitalLearningGmbH/MATH-lighteval", None, None): {"train": MATH, "test": MATH},
    ("HuggingFaceH4/MATH-500", None, None): {"test": {**MATH, "answer": "0.5"}},
    ("Maxwell-Jia/AIME_2024", None, None): {
        "train": {"ID": "I-1", "Problem": "How far?", "Solution": "", "Answer": 33}
    },
    ("lucasmccabe/logiqa", None, "refs/convert/parquet"): {"train": LOGIQA, "validation": LOGIQA},
}


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    def load_dataset(name, config, revision, split):
        splits = DatasetDict({own: Dataset.from_list([row]) for own, row in HUB[name, config, revision].items()})
        return splits[split] if split else splits

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)


@pytest.mark.parametrize(
    ("name", "split", "question", "answer"),
    [
        ("gsm8k", "train", "train", "3"),
        ("openai/gsm8k", "test", "test", "3"),
        ("GSM8K[train]", "test", "train", "3"),
        ("math", "train", "Half of 1?", r"\frac{1}{2}"),
        ("HuggingFaceH4/MATH-500", "train", "Half of 1?", "0.5"),
        ("aime2024", "test", "How far?", "33"),
        ("logiqa", "train", "All As are Bs.\nSo?\n(A) No B.\n(B) Some B.", "B"),
    ],
)
def test_a_benchmark_loads_by_name(name, split, question, answer):
    assert [(problem.question, problem.answer) for problem in load_problems(name, split=split)] == [(question, answer)]


def test_an_output_folder_does_not_hide_a_benchmark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gsm8k").mkdir()
    assert load_problems("gsm8k")[0].answer == "3"


def test_a_missing_split_is_not_guessed():
    with pytest.raises(InputError, match=r'no "test" split.*logiqa\[validation\]'):
        load_problems("logiqa", split="test")
