"""Join the tokens that pruning keeps into text as the model would write it."""

import re

import numpy as np
from transformers import PreTrainedTokenizerBase

from hab_trainer.method.trace import Ints, Mask, Trace
from hab_trainer.text.connectives import is_connective, takes_a_capital
from hab_trainer.text.thinking import THINK_TAG

_PART_OF_A_CHARACTER = "\ufffd"
_OPENING_TOKENS = 24  # Enough for think tags, a connective and the two words after it.


class Splicer:
    """Mends the white space at each cut, and the opening of a reply that has lost its first sentences.

    Tokens carry their spaces and line breaks with them, so cutting alone would turn "12. Good.\\n3 more" into
    "12.3 more", and would start lines with a space.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        # SentencePiece adds or strips a space at the start of a text, so every piece is coded behind this token.
        self._anchor = tokenizer.eos_token

    def __call__(self, trace: Trace, keep: Mask) -> tuple[Ints, Ints]:
        """The pruned token ids, and for each the place in the trace that it came from."""
        keep, capitals = self._without_dangling_words(trace, keep)
        kept = np.flatnonzero(keep)
        tokens = {place: [token] for place, token in zip(kept.tolist(), trace.input_ids[kept].tolist(), strict=True)}
        for place in capitals:
            text = self.decode(tokens[place])
            tokens[place] = self.encode(text.replace(text.strip(), text.strip().capitalize()))
        for cut in np.flatnonzero(np.diff(kept) > 1):
            left, right = int(kept[cut]), int(kept[cut + 1])
            dropped = self.decode(trace.input_ids[left + 1 : right].tolist())
            before = self.decode(tokens[left])
            breaks = re.findall(r"\n+", dropped)
            indent = dropped[: len(dropped) - len(dropped.lstrip(" "))]
            if breaks and trace.is_reply[left] and not before.rstrip(" ").endswith("\n"):
                tokens[left] = self._respell(tokens[left], before + breaks[-1]) or tokens[left] + self.encode(
                    breaks[-1]
                )
                indent = ""
            after = self.decode(tokens[right])
            if after.strip() or after == " ":
                respelled = self._respell(tokens[right], indent + after.lstrip(" "))
                tokens[right] = tokens[right] if respelled is None else respelled
        input_ids = np.array([token for ids in tokens.values() for token in ids], dtype=np.int64)
        return input_ids, np.repeat(kept, [len(ids) for ids in tokens.values()])

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode([self.tokenizer.eos_token_id, *ids]).removeprefix(self._anchor)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(self._anchor + text, add_special_tokens=False)[1:]

    def _without_dangling_words(self, trace: Trace, keep: Mask) -> tuple[Mask, list[int]]:
        """Drop a "So," that would open a reply, and give the places that then need a capital.

        A model that learns to open with it goes straight to its conclusion, and skips steps.
        """
        places, keep, capitals = np.flatnonzero(keep & trace.is_reply), keep.copy(), []
        for start in np.flatnonzero(trace.is_reply[1:] & ~trace.is_reply[:-1]) + 1:
            kept = places[places.searchsorted(start) :][:_OPENING_TOKENS]
            before, after = np.split(kept, [np.count_nonzero(kept - start == np.arange(len(kept)))])
            if not len(after) or THINK_TAG.sub("", self.decode(trace.input_ids[before].tolist())).strip():
                continue
            word, rest = np.split(after, [np.count_nonzero(trace.word[after] == trace.word[after[0]])])
            first, following = (self.decode(trace.input_ids[part].tolist()) for part in (word, rest))
            if is_connective(first.strip(), following):
                keep[word] = False
                if takes_a_capital(following):
                    capitals.append(next(int(place) for place in rest if self.decode([trace.input_ids[place]]).strip()))
        return keep, capitals

    def _respell(self, ids: list[int], text: str) -> list[int] | None:
        """The tokens of `text` to stand in for `ids`, unless those hold only part of a character."""
        if _PART_OF_A_CHARACTER in text:
            return None
        return ids if text == self.decode(ids) else self.encode(text)
