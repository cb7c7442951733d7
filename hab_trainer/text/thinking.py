"""The think block of a reasoning model, and the reply that follows it."""

import re

OPEN, CLOSE = "<think>", "</think>"
THINK_TAG = re.compile(f"{OPEN}|{CLOSE}")


def reply_start(text: str) -> int:
    """Where the reply begins: after the think block, or at 0 if there is none."""
    return len(text) - len(text.rpartition(CLOSE)[2])


def has_thinking(text: str) -> bool:
    """An empty block, which is how some models decline to think, does not count."""
    return bool(THINK_TAG.sub("", text[: reply_start(text)]).strip())


def is_still_thinking(text: str) -> bool:
    return text.lstrip().startswith(OPEN) and CLOSE not in text


def reasoning_of(text: str) -> str:
    """The part that holds the steps: the think block if there is one, else the reply."""
    thinking, _, reply = text.rpartition(CLOSE)
    return thinking if has_thinking(text) else reply


def with_thinking(thinking: str | None, reply: str) -> str:
    """One text from the two fields that servers and some datasets keep apart."""
    return f"{OPEN}\n{thinking.strip()}\n{CLOSE}\n\n{reply.lstrip()}" if thinking else reply


def opens_thinking(rendered_prompt: str) -> bool:
    """Whether the chat template has written the opening tag, so that the model will not."""
    return rendered_prompt.rstrip().endswith(OPEN)
