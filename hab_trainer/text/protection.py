"""Which words of a trace must survive pruning."""

import json
import re
from contextlib import suppress
from enum import IntEnum

from hab_trainer.text.answers import find_answer
from hab_trainer.text.spans import CODE_BLOCK
from hab_trainer.text.steps import Word
from hab_trainer.text.thinking import THINK_TAG
from hab_trainer.text.working import SPELLED, read_sentences

_STRUCTURED = re.compile(rf'{THINK_TAG.pattern}|\{{\s*"|<tool_call>|<[|｜]|\[TOOL_CALLS\]')
_MATHEMATICAL = re.compile(
    rf"[\d=+*/×÷^<>≈≤≥%$`\\−]|^[-x]$|^(?:{'|'.join(SPELLED)}|not|half|twice|times|plus|minus|hundred|thousand|[mb]illion)\b",
    re.IGNORECASE,
)


class Hold(IntEnum):
    """How firmly a word is held."""

    FREE = 0
    WORKING = 1  # The wording of a sentence that works out a new number.
    PROTECTED = 2


def hold_words(text: str, words: list[Word], question: str = "") -> list[Hold]:
    """Protect the answer, think tags, tool calls, JSON, and the maths of each sentence that works out a new number."""
    if not words or _is_json(text):
        return [Hold.PROTECTED] * len(words)
    answer_spans = _answer_spans(text, words)
    holds: list[Hold] = []
    for sentence, body, is_working in read_sentences(text, words, question):
        start, end = sentence[0].start, sentence[-1].end
        if _STRUCTURED.search(body) or any(start < last and first < end for first, last in answer_spans):
            holds += [Hold.PROTECTED] * len(sentence)
        elif is_working:
            holds += [Hold.PROTECTED if _MATHEMATICAL.search(word.text) else Hold.WORKING for word in sentence]
        else:
            holds += [Hold.FREE] * len(sentence)
    return holds


def _answer_spans(text: str, words: list[Word]) -> list[tuple[int, int]]:
    answer = find_answer(text)
    if answer and answer.marked:
        return [(answer.start, len(text))]
    last_step = next(word for word in words if word.step == words[-1].step)
    # A sign-off may follow the sentence or the code that answers.
    last_code = [block.span() for block in CODE_BLOCK.finditer(text)][-1:]
    last_number = [(answer.start, answer.start + 1)] if answer else []
    return [(last_step.start, len(text)), *last_code, *last_number]


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False
