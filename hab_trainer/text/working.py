"""Which sentences of a solution carry its numbers forward."""

import re
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from hab_trainer.text.answers import NUMBER, canonical, results_of
from hab_trainer.text.steps import STEP_MARKER, Word, sentences

SPELLED = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_CALCULATION = re.compile(r"[-+*/×÷x^−–]|\\(?:times|cdot|div|d?frac)")
# Two numbers and a sign between them. The first may have a unit.
_ARITHMETIC = re.compile(r"\d[^\d=]{0,30}(?:[+*/×÷]| [-−–x] |\\(?:times|cdot|div))[ $(\\]*\d|\\d?frac\{\d")


class Sentence(NamedTuple):
    words: list[Word]
    body: str  # Without its step number.
    is_working: bool  # Without such a sentence, a model would learn to guess its result.


def read_sentences(text: str, words: list[Word], question: str) -> list[Sentence]:
    split = list(sentences(words))
    bodies = [_body(text, sentence) for sentence in split]
    return [Sentence(*parts) for parts in zip(split, bodies, _working(bodies, question), strict=True)]


def _body(text: str, sentence: list[Word]) -> str:
    marker = STEP_MARKER.match(text, sentence[0].start)
    return text[marker.end() if marker else sentence[0].start : sentence[-1].end]


def _working(bodies: list[str], question: str) -> list[bool]:
    """Which sentences work something out."""
    known = numbers_in(question) | {str(n) for n, name in enumerate(SPELLED) if re.search(rf"(?i)\b{name}\b", question)}
    worked_from: dict[str, set[str]] = defaultdict(set)
    # A sentence's new numbers share one set. A copy for each would be quadratic in a sentence that lists many.
    first_seen_with: dict[str, set[str]] = defaultdict(set)
    working: list[bool] = []
    for previous, body in pairwise(["", *bodies]):
        numbers = numbers_in(body)
        calculation = body.rpartition("=")[0]
        results = set(map(canonical, results_of(body))) if _CALCULATION.search(calculation) else set()
        # "6 / 2 = 3" is new work even if the question holds a 3, or other numbers have given one.
        unused = (numbers - worked_from[result] - first_seen_with[result] for result in results)
        is_new_calculation = len(numbers) > 1 and any(unused)
        # So is "30 - 15 = 15" after "30 / 2 = 15": it works on that result.
        is_new_calculation |= bool(results & numbers_in(calculation.rpartition("=")[2]))
        new = numbers - known
        # "Time = 400 / 25", and only then "Time = 16".
        if new and not has_arithmetic(body) and has_arithmetic(previous.rpartition("=")[2]):
            working[-1] = True
            numbers |= numbers_in(previous)
        working.append(bool(new) or is_new_calculation)
        for result in results:
            worked_from[result] |= numbers
        first_seen_with |= dict.fromkeys(new, numbers)
        known |= numbers
    return working


def has_arithmetic(text: str) -> bool:
    return bool(_ARITHMETIC.search(text))


def numbers_in(text: str) -> set[str]:
    return set(map(canonical, NUMBER.findall(text)))
