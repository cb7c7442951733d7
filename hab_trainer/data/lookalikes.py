"""Keep text inside a reply that looks like the end of a turn from being read as that token."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import PreTrainedTokenizerBase

from hab_trainer.method.splicing import Splicer

# No real text has this character. It splits a look-alike while the row is tokenized, and is then taken out.
_WEDGE = "\U0010fffd"


class Lookalikes:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, ending: Sequence[int]) -> None:
        ends = "|".join(map(re.escape, sorted({tokenizer.eos_token, *tokenizer.convert_ids_to_tokens(ending)})))
        # Those that close a logged reply, with any padding after them, are meant as tokens.
        special = "|".join(map(re.escape, tokenizer.all_special_tokens))
        self._inside = re.compile(rf"(?:{ends})(?=(?:\s|{ends}|{special})*+\S)")
        self._wedge = Splicer(tokenizer).encode(_WEDGE)

    def split(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The row's chats, with a wedge in each look-alike of an assistant's turn."""
        chats = {column: row[column] for column in ("completion", "messages") if isinstance(row.get(column), list)}
        return {column: list(map(self._split_turn, turns)) for column, turns in chats.items()}

    def join(self, input_ids: list[int], labels: list[int]) -> tuple[list[int], list[int]]:
        width = len(self._wedge)
        starts = [
            start
            for start, token in enumerate(input_ids)
            # A wedge of one token is the unknown token, which stands for other text too.
            if width > 1 and token == self._wedge[0] and input_ids[start : start + width] == self._wedge
        ]
        if not starts:
            return input_ids, labels
        wedged = {start + offset for start in starts for offset in range(width)}
        kept = [place for place in range(len(input_ids)) if place not in wedged]
        return [input_ids[place] for place in kept], [labels[place] for place in kept]

    def _split_turn(self, turn: dict[str, Any]) -> dict[str, Any]:
        if turn.get("role") != "assistant" or not isinstance(turn.get("content"), str):
            return turn
        return {**turn, "content": self._inside.sub(lambda end: end[0][0] + _WEDGE + end[0][1:], turn["content"])}
