"""Where the paper's benchmarks lie on the Hub, and the two whose columns need rearranging."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

_GSM8K = "openai/gsm8k:main"
_MATH_500 = "HuggingFaceH4/MATH-500"
# Its main branch is a script, which `datasets` does not run.
_LOGIQA = "lucasmccabe/logiqa@refs/convert/parquet"
BENCHMARKS = {
    "gsm8k": _GSM8K,
    "math": "DigitalLearningGmbH/MATH-lighteval",
    "math500": _MATH_500,
    "aime2024": "Maxwell-Jia/AIME_2024",
    "aime2025": "math-ai/aime25",
    "logiqa": _LOGIQA,
}
HUB_NAMES = BENCHMARKS | {"openai/gsm8k": _GSM8K, "lucasmccabe/logiqa": _LOGIQA}


def standard_row(row: Mapping[str, Any]) -> Mapping[str, Any]:
    if row.keys() == {"context", "query", "options", "correct_option"} and isinstance(row["options"], list):
        # LogiQA counts its options from 0.
        options = [f"({letter}) {text}" for letter, text in zip(ascii_uppercase, row["options"], strict=False)]
        answer = dict(zip(map(str, range(len(options))), ascii_uppercase, strict=False)).get(str(row["correct_option"]))
        return {"context": row["context"], "question": row["query"], "options": options, "answer": answer}
    if row.keys() == {"problem", "level", "type", "solution"}:
        # MATH's answer is the box in its solution.
        return {**row, "answer": row["solution"] if "\\boxed" in str(row["solution"]) else None}
    return row
