"""Guess how a reply goes on where it repeats itself or its question. One step can then check many tokens."""

from collections.abc import Iterable
from itertools import cycle, islice

# The longer the ending that occurred before, the further the guess goes.
_ENDINGS = (64, 16, 4)


def guess_next(rows: Iterable[list[int]], most: int) -> list[list[int]]:
    """As many tokens for each row, or nothing unless all have a guess: padding would cost more than guesses gain."""
    guesses = []
    for tokens in rows:
        if most < 1 or not (guess := _continuation(tokens)):
            return []
        guesses.append(guess)
        most = min(most, len(guess))
    return [guess[:most] for guess in guesses]


def _continuation(tokens: list[int]) -> list[int]:
    # As text, tokens can be searched at the speed of C.
    text = "".join(map(chr, tokens))
    for length in _ENDINGS:
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            return list(islice(cycle(tokens[start + length :]), length // 2))
    return []
