"""Put sampled solutions into one plain form before they are trained on."""

import re

from hab_trainer.text.spans import blank, verbatim_spans
from hab_trainer.text.steps import STEP_MARKER
from hab_trainer.text.thinking import THINK_TAG

_CALCULATOR_NOTE = re.compile(r"<<[\d\s.,+\-*/()=]+>>")
_BOLD = re.compile(r"(?<![\w)*])(\*\*)(?=\S)[^\n]{0,500}?(?<=\S)(\*\*)(?![\w(])")
_STEP_NUMBER = re.compile(rf"^(?:{STEP_MARKER.pattern})(?:\*\*)?[ \t]*", re.MULTILINE | re.IGNORECASE)
# Four hashes may mark the answer.
_SPARE = re.compile(r"^#{1,3} +|(?<![ \t])[ \t]+$|(?<=\n\n)\n+", re.MULTILINE)
# A list, a quotation, a rule, a table or code.
_MARKDOWN = re.compile(r"^ {0,3}(?:[-*+>] |\d+[.)] |[-*_=]{3})|^(?: {4}|\t)|\||```|~~~", re.MULTILINE)


def clean_trace(text: str) -> str:
    """Remove step numbers, headings, bold marks, calculator notes and spare white space. Code and maths stay."""
    text = _CALCULATOR_NOTE.sub("", text.replace("\r\n", "\n")).strip()
    prose = blank(text, verbatim_spans(text))
    spans = [bold.span(mark) for bold in _BOLD.finditer(prose) for mark in (1, 2)]
    spans += [match.span() for match in _SPARE.finditer(prose)]
    # Numbering would be left with gaps once steps are dropped. A number that continues no list is a value.
    previous = 0
    for match in _STEP_NUMBER.finditer(prose):
        number = int(re.sub(r"\D", "", match[0])[:4])
        if number in (1, previous + 1) or "step" in match[0].lower():
            spans.append(match.span())
            previous = number
    removed = {place for start, end in spans for place in range(start, end)}
    return "".join(character for place, character in enumerate(text) if place not in removed).strip()


def without_blank_lines(text: str) -> str:
    """Set the paragraphs of plain prose on lines that follow each other.

    Markdown needs its blank lines, and a reasoning model parts its thoughts with them, so such texts stay.
    """
    if THINK_TAG.search(text) or _MARKDOWN.search(text):
        return text
    return re.sub(r"\n{2,}", "\n", text)
