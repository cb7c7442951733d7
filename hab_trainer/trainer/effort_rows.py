"""Make two training rows from one chat: one at the bare question's effort, and one at another."""

from collections.abc import Mapping
from typing import Any

from hab_trainer.data.exchanges import turn_text
from hab_trainer.storage import fingerprint
from hab_trainer.text.effort import EFFORTS, LINES, split_effort
from hab_trainer.text.prompts import Messages, with_instruction


def at_two_efforts(
    bare_effort: str, seed: int, batch: Mapping[str, list[Any]], indices: list[int]
) -> dict[str, list[Any]]:
    """Each row's two efforts stand side by side, with a column `restored`.

    Where a model cannot yet tell the efforts apart it writes like most of its rows, so the bare question's has half.
    """
    rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
    draws = [int(fingerprint(seed, index, "effort"), 16) for index in indices]
    lower, higher = (effort for effort in EFFORTS if effort != bare_effort)
    # The higher one goes to the rows that have most to show for it.
    by_detail = sorted(range(len(rows)), key=lambda place: (_added_detail(rows[place]), draws[place]))
    with_higher = set(by_detail[len(rows) // 2 :])
    pairs = []
    for place, (row, draw) in enumerate(zip(rows, draws, strict=True)):
        # The bare question's effort is named in a quarter of its rows, for the clients that do so.
        pairs.append(_at_effort(row, bare_effort, is_named=draw % 4 == 0))
        pairs.append(_at_effort(row, higher if place in with_higher else lower, is_named=True))
    return {column: [row[column] for row in pairs] for column in (*batch, "restored")}


def _added_detail(row: Mapping[str, Any]) -> int:
    if not row.get("detailed"):
        return 0
    return len(row["detailed"]) - sum(len(turn_text(turn)) for turn in row["completion"])


def _at_effort(row: dict[str, Any], effort: str, is_named: bool) -> dict[str, Any]:
    asking = "prompt" if "completion" in row else "messages"
    turns = _with_effort(row[asking], effort if is_named else None, asking == "messages")
    row = row | {asking: turns, "restored": EFFORTS[effort]}
    if effort == "low" or not row.get("detailed"):
        return row
    # The whole reply moves down to medium.
    detailed = {"completion": [{"role": "assistant", "content": row["detailed"]}]} if effort == "high" else {}
    return row | {"restored": 1.0} | detailed


def _with_effort(turns: Messages, effort: str | None, every_turn: bool) -> Messages:
    """Any effort that a question asks for gives way to this one."""
    asked = [index for index, turn in enumerate(turns) if turn["role"] == "user" and isinstance(turn["content"], str)]
    instruction, turns = LINES[effort] if effort else None, list(turns)
    for index in asked if every_turn else asked[-1:]:
        question, _ = split_effort(turns[index]["content"], LINES)
        turns[index] = {**turns[index], "content": with_instruction(question, instruction)}
    return turns
