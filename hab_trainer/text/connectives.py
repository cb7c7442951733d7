"""Words that lean on the text before them."""

import re

_CONNECTIVE = re.compile(r"(?:So|Therefore|Thus|Hence),?|(?:Now|Then|Next|Finally|However|Consequently|Additionally),")
_OWN_CLAUSE = re.compile(r" +(?!(?:far|long|many|much|that)\b)\S")
# Not a variable, such as the "x" of "x is 4" or the "cost" of "cost = 4".
_PLAIN_WORD = re.compile(r" *[a-z][a-z']+,? +[\w$]")


def is_connective(word: str, following: str) -> bool:
    """Whether a sentence that opens with this word, such as "So,", reads as well without it."""
    return bool(_CONNECTIVE.fullmatch(word) and _OWN_CLAUSE.match(following))


def takes_a_capital(sentence: str) -> bool:
    return bool(_PLAIN_WORD.match(sentence))
