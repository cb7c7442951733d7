"""What evaluation needs to know of a model's training: which problems it saw, and what that cost."""

import os
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from hab_trainer.data.problems import ProblemSource, load_questions
from hab_trainer.data.reading import read_rows
from hab_trainer.storage import RUN_MANIFEST, fingerprint, read_json, read_jsonl, write_json
from hab_trainer.text.prompts import without_instruction

# Trainer uploads no file that starts with an underscore. Whoever has this one can tell if a question was trained on.
RECORD_FILE = "_training.json"
TRAINED_TOKEN_COST = 3  # A forward and a backward pass, in generated tokens.


@dataclass(frozen=True)
class TrainingRecord:
    questions: list[str] = field(default_factory=list)  # Their marks.
    tokens: int | None = None  # The cost of both stages, in generated tokens.
    pruning: dict[str, Any] = field(default_factory=dict)  # Fields of `BudgetConfig`.
    # These are known to `hab run` alone.
    sampled_tokens: int = 0  # With all that choosing the effort cost.
    validation: list[dict[str, Any]] = field(default_factory=list)

    @property
    def cost(self) -> int | None:
        return None if self.tokens is None else self.tokens + self.sampled_tokens

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD_FILE, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Empty if nothing is known."""
        if (folder / RECORD_FILE).exists():
            return cls(**read_json(folder / RECORD_FILE))
        if (folder / RUN_MANIFEST).exists() and (portfolio := folder / "data" / "portfolio.jsonl").exists():
            return cls([question_mark(row["question"]) for row in read_jsonl(portfolio)])
        return cls()


def question_mark(question: str) -> str:
    """The same for questions that differ only in letter case, white space or one of our instructions."""
    return fingerprint(wording(unicodedata.normalize("NFC", without_instruction(question))))


def wording(question: str) -> str:
    return "".join(question.casefold().split())


def trained_questions(source: ProblemSource, question_column: str | None = None) -> list[str]:
    """The questions of a set of problems, or of the chats that a trainer takes."""
    _, rows = read_rows(source)
    first = rows[0][1]
    if isinstance(first, Mapping) and isinstance(first.get("prompt") or first.get("messages"), list):
        return [question for _, row in rows for question in questions_in(row)]
    return load_questions(
        source if isinstance(source, str | os.PathLike) else [row for _, row in rows], question_column
    )


def questions_in(row: Mapping[str, Any]) -> list[str]:
    """What users ask in a training row. A tokenized row tells nothing."""
    asked = row.get("prompt") or row.get("messages") or []
    texts = [asked] if isinstance(asked, str) else [turn.get("content") for turn in asked if turn.get("role") == "user"]
    return [text for text in texts if isinstance(text, str)]
