"""The effort dial: what each setting asks for, and how much text it is trained to write."""

from typing import NamedTuple

from hab_trainer.errors import InputError
from hab_trainer.text.depth import DepthScheme


class Effort(NamedTuple):
    instruction: str
    restored: float  # The share of what pruning would drop that stays.


# Saved models were trained on these words.
EFFORTS = {
    "low": Effort("Be as brief as you can.", 0.0),
    "medium": Effort("Be fairly brief.", 0.5),
    "high": Effort("Explain each step in full.", 1.0),
}


def rows_per_trace(bare_effort: str | None) -> int:
    return len(EFFORTS) if bare_effort else 1


def check_effort(effort: str | None) -> None:
    if effort is not None and effort not in EFFORTS:
        raise InputError(f"`effort` must be one of {', '.join(EFFORTS)}, got {effort!r}.")


def split_effort(user_turn: str) -> tuple[str, str | None]:
    """The text without a last line that asks for an effort, and that effort."""
    question, _, line = user_turn.rstrip().rpartition("\n")
    named = [name for name, effort in EFFORTS.items() if question.strip() and effort.instruction == line.strip()]
    return (question.rstrip(), named[0]) if named else (user_turn, None)


def steering(scheme: DepthScheme | None, depth: str | None, effort: str | None, default_effort: str | None) -> str:
    """The lines that follow a question: the depth's instruction, then the effort's. The default effort needs none."""
    lines = [scheme.instruction(depth)] if scheme and depth else []
    return "\n".join([*lines, EFFORTS[effort].instruction] if effort and effort != default_effort else lines)
