"""Real traces and problems, where they lie beside the checkout. They are not part of the project."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not ROOT.is_dir(), reason="needs ../shared/data")


def rows(name):
    content = (ROOT / name).read_bytes()
    return json.loads(content) if name.endswith(".json") else [json.loads(line) for line in content.splitlines()]


def graded_traces(name):
    """(question, solution, known answer, the publisher's grade or None) for each trace of a file."""
    for row in rows(f"traces/{name}"):
        if "model_output" in row:
            yield row["messages"][0]["content"], row["model_output"], row["answer"], row["accuracy"]
        elif "response" in row:
            for solution, grade in zip(row["response"], row["score"], strict=True):
                yield row["question"], solution, row["gt"], grade
        elif "ground_truth" in row:
            for sample in (value for value in row.values() if isinstance(value, dict)):
                yield (
                    row["question"],
                    sample["solution"],
                    row["ground_truth"].rpartition("A: ")[2],
                    sample["is_correct"],
                )
        else:
            yield row["question"], row.get("model_answer") or row["deepseek-reasoner (question)"], row["answer"], None
