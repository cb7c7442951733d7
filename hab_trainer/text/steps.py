"""Split a trace into steps, sentences and words."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from hab_trainer.text.spans import blank, first_unclosed, unbreakable_spans
from hab_trainer.text.thinking import CLOSE, OPEN, reasoning_of

MAX_WORDS_PER_STEP = 30

STEP_MARKER = re.compile(r"(?:#{1,6} +)?(?:\*\*)?(?:Step \d+ ?[:.)]|\d{1,3}[.)](?=[ *]))", re.IGNORECASE)
# Chinese and Japanese put no space after a full stop.
_WORD = re.compile(r"[^\s。！？]+[。！？]*|[。！？]+")
_SENTENCE_END = re.compile(r"[.!?。！？][\"'”’)*]*$")
_ABBREVIATIONS = frozenset({"Mr.", "Mrs.", "Ms.", "Dr.", "St.", "Prof.", "No.", "vs.", "e.g.", "i.e.", "approx."})
_CONTINUES_STEP = re.compile(r"[-*•] |\\\[|\$\$|\\begin\{|```|[=|]")


@dataclass(frozen=True)
class Word:
    """The smallest piece that pruning may drop. A maths or code span is one word, however long."""

    text: str
    start: int
    sentence: int
    step: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def split_words(text: str) -> list[Word]:
    """The words of a trace, each with the number of its sentence and of its step.

    A step is a paragraph, a numbered item, or a line that stands alone. In a trace of one line it is a sentence.
    """
    spans = [match.span() for match in _WORD.finditer(blank(text, unbreakable_spans(text)))]
    gaps = [text[end:start] for (_, end), (start, _) in zip([(0, 0), *spans], spans, strict=False)]
    one_line = not any("\n" in gap for gap in gaps[1:])
    words: list[Word] = []
    sentence = step = marker_end = 0
    in_item = False
    for (start, end), gap in zip(spans, gaps, strict=True):
        word = text[start:end]
        marker = STEP_MARKER.match(text, start) if "\n" in gap or not words else None
        if words and "\n" in gap:
            sentence += not (word[0] == "=" or words[-1].text in ("=", "+", "-", "×", "÷"))
            if marker or _line_opens_step(words[-1].text, gap, text[start : end + 1], in_item):
                step += 1
                sentence = words[-1].sentence + 1
                in_item = False
        elif words and words[-1].end > marker_end and _ends_sentence(words[-1].text, word):
            sentence += 1
            step += one_line
        if marker:
            in_item, marker_end = True, marker.end()
        words.append(Word(word, start, sentence, step))
    return words


def _line_opens_step(previous: str, gap: str, opening: str, in_item: bool) -> bool:
    leads_in = previous.rstrip("*").endswith((":", "=", ",", "：")) or previous == OPEN
    indented = gap.endswith(("  ", "\t"))
    if leads_in or indented or _CONTINUES_STEP.match(opening) or opening.startswith(CLOSE):
        return False
    return gap.count("\n") > 1 or not in_item


def _ends_sentence(word: str, following: str) -> bool:
    return bool(_SENTENCE_END.search(word)) and word not in _ABBREVIATIONS and not following[0].islower()


def sentences(words: Iterable[Word]) -> Iterator[list[Word]]:
    return (list(group) for _, group in groupby(words, key=lambda word: word.sentence))


def count_steps(text: str, max_words_per_step: int = MAX_WORDS_PER_STEP) -> int:
    """How many steps a trace reasons in. Steps that average more words than the limit count as if they kept to it."""
    words = split_words(reasoning_of(text))
    return max(words[-1].step + 1, math.ceil(len(words) / max_words_per_step)) if words else 0


def fewest_final_steps(opening: str, max_words_per_step: int = MAX_WORDS_PER_STEP) -> int:
    """A floor under `count_steps` of any trace that starts with `opening`, unless its delimiters cross each other."""
    # More text may still join up the words of the last line, and all that follows an unclosed delimiter.
    lines = reasoning_of(opening).rpartition("\n")[0]
    words = split_words(lines[: first_unclosed(lines)])[:-1]
    # Sentences count as steps only until a second line starts.
    several_lines = any("\n" in lines[before.end : word.start] for before, word in pairwise(words))
    return max(words[-1].step + 1 if several_lines else 0, math.ceil(len(words) / max_words_per_step))
