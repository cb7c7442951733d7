"""Words that lean on the text before them."""

import re

_CONNECTIVE = re.compile(
    r"(?:So|Therefore|Thus|Hence|Now|Then|Next|Finally|However|Consequently|Additionally), +\S"
    r"|(?:So|Therefore|Thus|Hence) +(?!(?:far|long|many|much|that|do|does|did|is|are|was|were|has|have|can|will)\b)\S"
)
# Any other word may be a variable or a function, whose case matters.
_PLAIN_OPENING = re.compile(
    r" *(?:a(?= (?!equals)[a-z]{3})|an|the|this|that|these|there|each|all|both|he|she|it|we|you|they|his|her|its|our"
    r"|your|their|after|at|by|for|from|if|in|on|since|to|when|with|together|altogether|let)\b"
)


def is_connective(word: str, following: str) -> bool:
    """Whether a sentence that opens with this word, such as "So,", reads as well without it."""
    return following.startswith(" ") and " " not in word and bool(_CONNECTIVE.match(word + following))


def takes_a_capital(sentence: str) -> bool:
    return bool(_PLAIN_OPENING.match(sentence))
