"""Find the final answer in a solution."""

import re
from typing import NamedTuple

from hab_trainer.text.thinking import is_still_thinking, reply_start

# In characters. A model that is caught in a loop writes far longer ones, on which some patterns take quadratic time.
LONGEST_ANSWER = 1000
NUMBER = re.compile(r"\d+(?:(?:,|\{,\}|,\\!)\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+")
_VALUE = re.compile(
    rf"(?:(?<![\w)])[-−]\\?\$?)?(?:\\[dt]?frac\{{\d+\}}\{{\d+\}}|\d+ \d+/\d+|(?:{NUMBER.pattern})(?:/\d+(?![\d.]\d))?)"
)
_RESULT = re.compile(rf"[=≈][ \t*]*(?:\\(?:text|math)bf\{{)?(?:\\?[$€£])?((?>{_VALUE.pattern}))")
_FINAL_RESULT = re.compile(rf"{_RESULT.pattern}(?! *(?:[+×÷]|[-*/x] *[$(]?\d))")
_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
# Before other text "####" is a Markdown heading, unless a lone value follows. "A:" answers only on the last line.
_MARKER = re.compile(
    r"(?:####|^A:)(?=.{0,1000}+\s*+\Z)|####(?= *[-$]*[\d.,/]*\d *$)"
    r"|(?<!this )(?<!my )\banswer\** is\b:?|(?<!find the )(?<!get the )\banswer\**:|答案[是为：:]",
    re.IGNORECASE | re.MULTILINE,
)
_STATEMENT_END = re.compile(r"(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)[.!?](?=\s|$)|[。\n]")


class Answer(NamedTuple):
    """Where a solution gives its answer, and in what words."""

    start: int
    statement: str
    marked: bool


def find_answer(solution: str) -> Answer | None:
    """The last box, else what follows the last "####" or "answer is", else the last sentence with a number.

    Where the solution has a think block, only the reply after it counts.
    """
    if is_still_thinking(solution):
        return None
    reply = reply_start(solution)
    boxes = list(_BOX.finditer(solution, reply))
    if boxes and (content := _braced(solution, boxes[-1].end())):
        return Answer(boxes[-1].start(), content, marked=True)
    for marker in reversed(list(_MARKER.finditer(solution, reply))):
        following = solution[marker.end() : marker.end() + LONGEST_ANSWER].lstrip(" \t\r\n*:")
        if statement := _STATEMENT_END.split(following, maxsplit=1)[0].strip(" *"):
            return Answer(marker.start(), statement, marked=True)
    numbers = list(NUMBER.finditer(solution, reply))
    if not numbers:
        return None
    position = numbers[-1].start()
    before = _STATEMENT_END.split(solution[reply : numbers[-1].end()])[-1]
    after = _STATEMENT_END.split(solution[numbers[-1].end() :], maxsplit=1)[0]
    return Answer(position, (before + after).strip(), marked=False)


def answer_part(solution: str) -> str:
    """What is not thinking: the reply after a think block or, with none, all from the sentence that answers."""
    if is_still_thinking(solution) or reply_start(solution):
        return solution[reply_start(solution) or len(solution) :]
    answer = find_answer(solution)
    if answer is None:
        return solution.rstrip().rpartition("\n")[2]
    return solution[max((end.end() for end in _STATEMENT_END.finditer(solution, 0, answer.start)), default=0) :]


def extract_answer(solution: str) -> str | None:
    """The value that a solution gives as its answer, such as "18" or "\\frac{1}{2}"."""
    answer = find_answer(solution)
    if answer is None:
        return None
    if _BOX.match(solution, answer.start):
        return answer.statement
    maths = re.search(r"\\\((.+?)\\\)|\\\[(.+?)\\\]|\$\$?([^$]+)\$(?!\d)", answer.statement)
    if answer.marked and maths:
        return next(filter(None, maths.groups())).strip()
    if answer.marked and not re.search(r"[^\W\d_]{3}|[^\x00-\x7f]", re.sub(r"\\\w+", "", answer.statement)):
        return answer.statement
    return stated_value(answer, solution) or answer.statement


def stated_value(answer: Answer, solution: str) -> str | None:
    """The number that an answer in words gives.

    In "He picks 360 sacks from the 8 trees" that is whichever of the two the solution worked out last.
    """
    if results := _FINAL_RESULT.findall(answer.statement):
        return results[-1]
    numbers = _VALUE.findall(answer.statement)
    if not numbers:
        return None
    if answer.marked and _VALUE.match(answer.statement.lstrip("\\$€£")):
        return numbers[0]
    values = {canonical(number): number for number in numbers}
    worked_out = [key for key in map(canonical, _FINAL_RESULT.findall(solution)) if key in values]
    return values[worked_out[-1]] if worked_out else numbers[-1]


def results_of(text: str) -> list[str]:
    """The numbers that follow an equals sign."""
    return _RESULT.findall(text)


def canonical(number: str) -> str:
    """One spelling for "1,200.50" and "1200.5"."""
    plain = re.sub(r",\\!|\{,\}|,|\\?\$", "", number).replace("−", "-")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def _braced(text: str, start: int) -> str | None:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start : brace.start()].strip()
    return None
