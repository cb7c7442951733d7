"""The effort dial: what each setting asks for, and how much text it is trained to write."""

from collections.abc import Mapping
from typing import NamedTuple

from hab_trainer.errors import InputError

# The share of what pruning would drop that stays.
EFFORTS = {"low": 0.0, "medium": 0.5, "high": 1.0}
# An untrained model must already order these as the efforts are ordered, with the bare question below medium. A short
# training shortens all replies alike, and does not overturn what a line means.
LINES = {"low": "Be as brief as you can.", "medium": "Show your working.", "high": "Explain each step in full."}
FORMAT_2_LINES = LINES | {"medium": "Be fairly brief."}


class Dial(NamedTuple):
    default: str  # The effort of the bare question.
    lines: Mapping[str, str]  # What the model was trained on.


def rows_per_trace(bare_effort: str | None) -> int:
    """With a dial, one row at the bare question's effort and one at another."""
    return 2 if bare_effort else 1


def check_effort(effort: str | None) -> None:
    if effort is not None and effort not in EFFORTS:
        raise InputError(f"`effort` must be one of {', '.join(EFFORTS)}, got {effort!r}.")


def split_effort(user_turn: str, lines: Mapping[str, str]) -> tuple[str, str | None]:
    """The text without a last line that asks for an effort, and that effort."""
    question, _, last = user_turn.rstrip().rpartition("\n")
    named = [effort for effort, line in lines.items() if question.strip() and line == last.strip()]
    return (question.rstrip(), named[0]) if named else (user_turn, None)
