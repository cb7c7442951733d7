"""Decide whether a solution gives the known answer."""

import math
import re
from fractions import Fraction

from hab_trainer.text.answers import LONGEST_ANSWER, canonical, extract_answer, find_answer
from hab_trainer.text.symbolic import symbolically_equal
from hab_trainer.text.thinking import is_still_thinking, reply_start

_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_PLAIN_NUMBER = re.compile(r"-?(?:\d{1,100}(?:/\d{1,100})?|\d{0,100}\.\d{1,100})")
_GROUPED_NUMBER = re.compile(r"\d{1,3}(?:(?:,|\{,\}|,\\!)\d{3})+(?:\.\d+)?")
_CHOICE = re.compile(r"(?:(?i:option|choice) )?\(?([A-J])(?:[).:,]|$| (?=[(\-–]|because|since|as |is ))")
_NAMED_CHOICE = re.compile(r"(?i:option|choice)(?: is)?[ *:]*\(?([A-J])\b|\(([A-J])\)")


def gold_answer(answer: str | float) -> str:
    """The final value of a known answer, which may be a whole worked solution that ends in a box or "#### 18"."""
    text = str(answer).strip()
    if "####" in text:
        return text.rpartition("####")[2].strip()
    return (extract_answer(text) or text) if "\\boxed" in text else text


def is_correct(completion: str, answer: str | float) -> bool:
    """Whether the final answer of `completion` equals `answer`: as a choice, a number, text or LaTeX."""
    if is_still_thinking(completion):
        return False
    gold = gold_answer(answer)
    found = find_answer(completion)
    marked = found is not None and found.marked
    statement = found.statement if found and marked else completion[reply_start(completion) :]
    if _plain(statement).casefold() == _plain(gold).casefold():
        return True
    if letter := re.fullmatch(r"\(?([A-J])\)?", _plain(gold)):
        return _choice(_plain(statement)) == letter[1]
    predicted = extract_answer(completion)
    if predicted is None:
        return False
    gold_number, number = _number(gold), _number(predicted)
    # Much of the world writes 3.5 as 3,5.
    if gold_number is None and number is not None and re.fullmatch(r"-?\d+,\d+", gold):
        gold_number = _number(gold.replace(",", "."))
    if gold_number is None or number is None:
        return len(predicted) < LONGEST_ANSWER and symbolically_equal(gold, predicted)
    # Datasets store 2/3 as 0.6666666667, but whole numbers are exact.
    return gold_number == number or (gold_number.denominator > 1 and math.isclose(gold_number, number, rel_tol=1e-6))


def _choice(statement: str) -> str | None:
    """The letter that the statement opens with, else the only option that its last line names."""
    named = {"".join(groups) for groups in _NAMED_CHOICE.findall(statement.rpartition("\n")[2])}
    # A reply that goes through the options line by line opens with a letter too.
    if "\n" not in statement and (opening := _CHOICE.match(statement)):
        return opening[1]
    if len(named) == 1:
        return named.pop()
    openings = {opening[1] for line in statement.splitlines() if (opening := _CHOICE.match(line))}
    return openings.pop() if len(openings) == 1 else None


def _plain(text: str) -> str:
    return _WRAPPER.sub(r"\1", text).strip().strip("*$. ")


def _number(text: str) -> Fraction | None:
    digits = re.sub(r"^([-−]?)\\?\$|\\?%$", r"\1", text.strip()).replace("−", "-")
    if _GROUPED_NUMBER.fullmatch(digits.lstrip("-")):
        digits = canonical(digits)
    if not _PLAIN_NUMBER.fullmatch(digits) or re.search(r"/0+$", digits):
        return None
    return Fraction(digits)
