"""Find where a solution has reached its answer, and only says it again."""

import re

from hab_trainer.text.answers import canonical, extract_answer, results_of
from hab_trainer.text.steps import split_words
from hab_trainer.text.thinking import has_thinking
from hab_trainer.text.working import has_arithmetic, numbers_in, read_sentences

_ASKS_FOR_A_FORM = re.compile(r"boxed|####|\b(?:answer|json|format)", re.IGNORECASE)
_LABEL = re.compile(r"\b\w+[:：]")
# Code, a tag, a table, an option's letter, or a calculation in words.
_MORE_THAN_A_REPEAT = re.compile(r"[`|]|</?\w+>|\b[A-E]\)|\b(?:option|choice|plus|minus|divided|multiplied)\b")


def without_closing(solution: str, question: str) -> str:
    """The solution up to the calculation that gives its answer, if all the rest repeats that. Otherwise all of it.

    A closing stays if the question may prescribe it, or if it is the reply after a think block.
    """
    answer = extract_answer(solution)
    if answer is None or has_thinking(solution) or _ASKS_FOR_A_FORM.search(question):
        return solution
    read = read_sentences(solution, split_words(solution), question)
    last = max((place for place, own in enumerate(read) if own.is_working or has_arithmetic(own.body)), default=None)
    if last is None or not _ends_in(canonical(answer), read[last].body):
        return solution
    only_repeats = all(_repeats(canonical(answer), own.body, question) for own in read[last + 1 :])
    return solution[: read[last].words[-1].end] if only_repeats else solution


def _ends_in(answer: str, sentence: str) -> bool:
    return list(map(canonical, results_of(sentence)[-1:])) == [answer] and not sentence.endswith((":", "：", ","))


def _repeats(answer: str, sentence: str, question: str) -> bool:
    if _MORE_THAN_A_REPEAT.search(sentence) or any(label in question for label in _LABEL.findall(sentence)):
        return False
    return answer.lstrip("-") in numbers_in(sentence) or sentence.endswith(":")
