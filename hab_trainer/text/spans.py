"""Stretches of text that stay or go whole: code, maths, and anything between paired delimiters."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

Span = tuple[int, int]

CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_INLINE_CODE = re.compile(r"`[^`\n]+`")
_TABLE = re.compile(r"^[ \t]*\|.*\|(?:[ \t]*\n[ \t]*\|.*\|)+", re.MULTILINE)
# Pandoc's rule tells maths from prices: no space just inside the dollars, and no digit after the closing one.
_DOLLAR_MATHS = re.compile(r"(?<![\\$])\$(?:(?!\s)(?:\\.|[^$\\\n])+(?<!\s)| (?:\\.|[^$\\\n])+ )\$(?![\d$])")
_BOLD = re.compile(r"\*\*(?=\S)[^\n]{0,500}?\*\*")
_QUOTE = re.compile(r'(?<!\w)"[^"\n]+"')

# Each maps an opening delimiter to its closing one.
_MATHS = {r"\(": r"\)", r"\[": r"\]", r"\begin{": r"\end{", "$$": "$$", "<<": ">>"}
_BRACKETS = {"(": ")", "[": "]", "{": "}", "（": "）", "“": "”", "<tool_call>": "</tool_call>"}


def verbatim_spans(text: str) -> list[Span]:
    """Code and maths, sorted and disjoint."""
    code = _merge(_matches(CODE_BLOCK, text))
    code = _merge([*code, *_matches(_INLINE_CODE, blank(text, code))])
    prose = blank(text, code)
    maths = _merge(_pairs(prose, _MATHS))
    return _merge([*code, *maths, *_matches(_DOLLAR_MATHS, blank(prose, maths))])


def unbreakable_spans(text: str) -> list[Span]:
    """Code, maths, tables, brackets, quotes and bold text, sorted and disjoint."""
    verbatim = verbatim_spans(text)
    # Brackets inside maths need not pair up: think of [0, 1).
    prose = blank(text, verbatim)
    marked_up = [span for pattern in (_TABLE, _BOLD, _QUOTE) for span in _matches(pattern, prose)]
    return _merge([*verbatim, *_pairs(prose, _BRACKETS), *marked_up])


def first_unclosed(text: str) -> int:
    """Where the first span opens that more text could close on a later line, else the end of the text."""
    opener = re.search("|".join(map(re.escape, [*_MATHS, *_BRACKETS, "|"])), blank(text, unbreakable_spans(text)))
    return opener.start() if opener else len(text)


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[Span]:
    return (match.span() for match in pattern.finditer(text))


def _pairs(text: str, closing: dict[str, str]) -> Iterator[Span]:
    delimiters = "|".join(map(re.escape, [*closing, *closing.values()]))
    awaited: defaultdict[str, list[int]] = defaultdict(list)
    # A LaTeX line break is skipped first, so that \\[2pt] opens nothing.
    for match in re.finditer(rf"\\\\|{delimiters}", text):
        if awaited[match[0]]:
            yield awaited[match[0]].pop(), match.end()
        elif match[0] in closing:
            awaited[closing[match[0]]].append(match.start())


def _merge(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def blank(text: str, spans: list[Span]) -> str:
    """`text` with each character of the spans overwritten, so that patterns pass over them and offsets still hold."""
    characters = list(text)
    for start, end in spans:
        characters[start:end] = "_" * (end - start)
    return "".join(characters)
