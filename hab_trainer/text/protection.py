"""Which words of a trace must survive pruning."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from enum import IntEnum
from itertools import pairwise

from hab_trainer.text.answers import NUMBER, canonical, find_answer, results_of
from hab_trainer.text.spans import CODE_BLOCK
from hab_trainer.text.steps import STEP_MARKER, Word, sentences
from hab_trainer.text.thinking import THINK_TAG

_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_STRUCTURED = re.compile(rf'{THINK_TAG.pattern}|\{{\s*"|<tool_call>|<[|｜]|\[TOOL_CALLS\]')
_CALCULATION = re.compile(r"[-+*/×÷x^−]|\\(?:times|cdot|div|d?frac)")
# Two numbers and a sign between them. The first may have a unit.
_ARITHMETIC = re.compile(r"\d[^\d=]{0,30}(?:[+*/×÷]| [-−x] |\\(?:times|cdot|div))[ $(\\]*\d|\\d?frac\{\d")
_MATHEMATICAL = re.compile(
    rf"[\d=+*/×÷^<>≈≤≥%$`\\−]|^[-x]$|^(?:{'|'.join(_SPELLED)}|not|half|twice|times|plus|minus|hundred|thousand|[mb]illion)\b",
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
    split = list(sentences(words))
    bodies = [_without_step_number(text, sentence) for sentence in split]
    holds: list[Hold] = []
    for sentence, body, is_working in zip(split, bodies, _working(bodies, question), strict=True):
        start, end = sentence[0].start, sentence[-1].end
        if _STRUCTURED.search(body) or any(start < last and first < end for first, last in answer_spans):
            holds += [Hold.PROTECTED] * len(sentence)
        elif is_working:
            holds += [Hold.PROTECTED if _MATHEMATICAL.search(word.text) else Hold.WORKING for word in sentence]
        else:
            holds += [Hold.FREE] * len(sentence)
    return holds


def _working(bodies: list[str], question: str) -> list[bool]:
    """Which sentences work something out. Without one of them, a model would learn to guess its result."""
    known = _numbers(question) | {str(n) for n, name in enumerate(_SPELLED) if re.search(rf"(?i)\b{name}\b", question)}
    worked_from: dict[str, set[str]] = defaultdict(set)
    working: list[bool] = []
    for previous, body in pairwise(["", *bodies]):
        numbers = _numbers(body)
        results = set(map(canonical, results_of(body))) if _CALCULATION.search(body.rpartition("=")[0]) else set()
        # "6 / 2 = 3" is new work even if the question holds a 3, or other numbers have given one.
        is_new_calculation = len(numbers) > 1 and any(numbers - worked_from[result] for result in results)
        new = numbers - known
        # "Time = 400 / 25", and only then "Time = 16".
        if new and not _ARITHMETIC.search(body) and _ARITHMETIC.search(previous.rpartition("=")[2]):
            working[-1] = True
            numbers |= _numbers(previous)
        working.append(bool(new) or is_new_calculation)
        for result in results | new:
            worked_from[result] |= numbers
        known |= numbers
    return working


def _without_step_number(text: str, sentence: list[Word]) -> str:
    marker = STEP_MARKER.match(text, sentence[0].start)
    return text[marker.end() if marker else sentence[0].start : sentence[-1].end]


def _answer_spans(text: str, words: list[Word]) -> list[tuple[int, int]]:
    answer = find_answer(text)
    if answer and answer.marked:
        return [(answer.start, len(text))]
    last_step = next(word for word in words if word.step == words[-1].step)
    # A sign-off may follow the sentence or the code that answers.
    last_code = [block.span() for block in CODE_BLOCK.finditer(text)][-1:]
    last_number = [(answer.start, answer.start + 1)] if answer else []
    return [(last_step.start, len(text)), *last_code, *last_number]


def _numbers(text: str) -> set[str]:
    return set(map(canonical, NUMBER.findall(text)))


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False
