"""Make a training row for each effort from one chat."""

from collections.abc import Iterator, Mapping
from typing import Any

from hab_trainer.storage import fingerprint
from hab_trainer.text.effort import EFFORTS, split_effort
from hab_trainer.text.prompts import Messages, with_instruction


def at_each_effort(
    bare_effort: str, seed: int, batch: Mapping[str, list[Any]], indices: list[int]
) -> dict[str, list[Any]]:
    """Each row's efforts stand side by side, with a column `restored`."""
    rows: list[dict[str, Any]] = []
    for index, values in zip(indices, zip(*batch.values(), strict=True), strict=True):
        # The bare question's effort is named in a quarter of its rows, for the clients that do so.
        unnamed = bare_effort if int(fingerprint(seed, index, "effort"), 16) % 4 else None
        rows += _efforts_of(dict(zip(batch, values, strict=True)), unnamed)
    return {column: [row[column] for row in rows] for column in (*batch, "restored")}


def _efforts_of(row: dict[str, Any], unnamed: str | None) -> Iterator[dict[str, Any]]:
    asking = "prompt" if "completion" in row else "messages"
    versions: list[dict[str, Any]] = [{"restored": effort.restored} for effort in EFFORTS.values()]
    if row.get("detailed"):
        # The whole reply moves down to medium.
        detailed = [{"role": "assistant", "content": row["detailed"]}]
        versions = [versions[0], versions[-1], versions[-1] | {"completion": detailed}]
    for effort, version in zip(EFFORTS, versions, strict=True):
        turns = _with_effort(row[asking], None if effort == unnamed else effort, asking == "messages")
        yield row | version | {asking: turns}


def _with_effort(turns: Messages, effort: str | None, every_turn: bool) -> Messages:
    """Any effort that a question asks for gives way to this one."""
    asked = [index for index, turn in enumerate(turns) if turn["role"] == "user" and isinstance(turn["content"], str)]
    instruction, turns = EFFORTS[effort].instruction if effort else None, list(turns)
    for index in asked if every_turn else asked[-1:]:
        question, _ = split_effort(turns[index]["content"])
        turns[index] = {**turns[index], "content": with_instruction(question, instruction)}
    return turns
