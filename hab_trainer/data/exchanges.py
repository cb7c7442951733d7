"""Tokenize a reply with a think block as the model would write it after its prompt.

Chat templates cannot be trusted with that. They delete a finished turn's reasoning, or open the tag only when they ask
for a reply, so that the prompt's tokens are no prefix of the whole.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import PreTrainedTokenizerBase

from hab_trainer.method.splicing import Splicer
from hab_trainer.method.trace import IGNORED
from hab_trainer.text.prompts import Messages
from hab_trainer.text.thinking import CLOSE, OPEN, has_thinking, opens_thinking, with_thinking

_THINKING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def turn_text(turn: Mapping[str, Any]) -> str:
    """An assistant's words, with any thinking that the turn holds in a field of its own."""
    content = turn.get("content")
    thinking = next(filter(None, map(turn.get, _THINKING_FIELDS)), None)
    return with_thinking(thinking, content if isinstance(content, str) else "")


def encode_exchange(
    tokenizer: PreTrainedTokenizerBase, prompt: Messages, reply: str, ending: Sequence[int], **template_kwargs: Any
) -> dict[str, list[int]]:
    """`input_ids` and `labels`. `ending` closes the assistant's turn."""
    rendered = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False, **template_kwargs)
    if CLOSE in reply:
        inside = reply.lstrip().removeprefix(OPEN).lstrip()
        reply = inside if opens_thinking(rendered) else reply if OPEN in reply else f"{OPEN}\n{inside}"
    prompt_ids = tokenizer.encode(rendered, add_special_tokens=False)
    reply_ids = [*Splicer(tokenizer).encode(reply), *ending]
    return {"input_ids": prompt_ids + reply_ids, "labels": [IGNORED] * len(prompt_ids) + reply_ids}


def keep_thinking(
    tokenizer: PreTrainedTokenizerBase, row: Mapping[str, Any], ending: Sequence[int]
) -> Mapping[str, list[int]] | None:
    """The tokens of a chat that TRL has tokenized, with its thinking. None if they lack some that we cannot restore."""
    context, turns = (row["prompt"], row["completion"]) if "completion" in row else ([], row["messages"])
    replies = [turn_text(turn) for turn in turns if turn["role"] == "assistant"]
    thoughts = sum(map(has_thinking, replies))
    if thoughts and len(replies) == 1 and turns[-1]["role"] == "assistant" and not turns[-1].get("tool_calls"):
        tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools")
        options = {"tools": tools or None, **(row.get("chat_template_kwargs") or {})}
        return encode_exchange(tokenizer, [*context, *turns[:-1]], replies[0], ending, **options)
    if thoughts:
        trained = tokenizer.decode([label for label in row["labels"] if label != IGNORED])
        endings = (reply.partition(CLOSE)[0].split()[-1:] for reply in replies if has_thinking(reply))
        if trained.count(CLOSE) < thoughts or not all(word in trained for words in endings for word in words):
            return None
    return row
