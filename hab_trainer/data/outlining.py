"""Mark the steps, sentences, words and protected text of a tokenized example."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerBase
from trl.trainer.sft_trainer import common_prefix_length

from hab_trainer.method.trace import CONTEXT, IGNORED, TRACE_COLUMNS
from hab_trainer.text.protection import Hold, hold_words
from hab_trainer.text.steps import Word, split_words
from hab_trainer.text.thinking import has_thinking, reply_start


class Outliner:
    """Turns `input_ids` and `labels`, as TRL prepares them, into the columns of a `Trace`.

    Replies are the labelled stretches. Where one spans a whole chat, the template's own marks find the assistant turns.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, prune_reply: bool = False) -> None:
        self.tokenizer = tokenizer
        self.prune_reply = prune_reply
        self._reply_header, end_of_turn = _turn_marks(tokenizer)
        self._stop_ids = {tokenizer.eos_token_id, *end_of_turn}
        self.ending: list[int] = end_of_turn or [tokenizer.eos_token_id]

    def __call__(self, input_ids: Sequence[int], labels: Sequence[int]) -> dict[str, list[int]]:
        """The columns end with the last reply, and are empty if there is none."""
        stream = DecodeStream(skip_special_tokens=False)
        pieces = [stream.step(self.tokenizer.backend_tokenizer, token) or "" for token in input_ids]
        marks: list[tuple[int, int, int, int]] = []
        first_step = 0
        for start, end in self._replies(input_ids, labels, pieces):
            question = "".join(pieces[len(marks) : start])
            marks += [(CONTEXT, CONTEXT, CONTEXT, Hold.PROTECTED)] * (start - len(marks))
            text_end = end - (input_ids[end - 1] in self._stop_ids)
            reply = _mark_tokens(pieces[start:text_end], question, self.prune_reply)
            last_step = reply[-1][0] if reply else 0
            reply += [(last_step, text_end - start, text_end - start, Hold.PROTECTED)] * (end - text_end)
            marks += [(first_step + step, start + sentence, start + word, hold) for step, sentence, word, hold in reply]
            first_step += last_step + 1
        columns = [input_ids[: len(marks)], *([int(mark[field]) for mark in marks] for field in range(4))]
        return dict(zip(TRACE_COLUMNS, map(list, columns), strict=True))

    def _replies(self, input_ids: Sequence[int], labels: Sequence[int], pieces: list[str]) -> Iterator[tuple[int, int]]:
        end = 0
        for ignored, run in groupby(labels, key=lambda label: label == IGNORED):
            start, end = end, end + len(list(run))
            if ignored:
                continue
            text = "".join(pieces[start:end])
            offsets = list(accumulate(map(len, pieces[start:end]), initial=0))
            headers = re.finditer(re.escape(self._reply_header), text) if self._reply_header else []
            turns = [start + bisect_left(offsets, header.end()) for header in headers]
            stops = [place + 1 for place in range(start, end) if input_ids[place] in self._stop_ids]
            # A stretch that starts the row holds its prompt too.
            if not turns and start > 0:
                yield start, stops[-1] if stops else end
                continue
            turns = [start, *turns] if start > 0 and stops and stops[0] <= turns[0] else turns
            for turn, following in zip(turns, [*turns[1:], end], strict=False):
                stop = bisect_right(stops, turn)
                if turn < following:
                    yield turn, min(stops[stop] if stop < len(stops) else end, following)


def _turn_marks(tokenizer: PreTrainedTokenizerBase) -> tuple[str, list[int]]:
    """The text between a user's words and the assistant's, and the token that closes an assistant turn."""
    if not tokenizer.chat_template:
        return "", []
    chat = [{"role": role, "content": f"turn{turn}"} for turn, role in enumerate(("user", "assistant", "user"))]
    asked = tokenizer.apply_chat_template(chat[:1], tokenize=False, add_generation_prompt=True)
    answered = tokenizer.apply_chat_template(chat, tokenize=False)
    header, answered_header = asked.rpartition("turn0")[2], answered.rpartition("turn0")[2]
    header = header[: common_prefix_length(header, answered_header)].strip(" ")
    closing = tokenizer.encode(answered.rpartition("turn1")[2], add_special_tokens=False)
    return header if header.strip() else "", [token for token in closing if token in tokenizer.added_tokens_decoder][:1]


def _mark_tokens(pieces: list[str], question: str, prune_reply: bool) -> list[tuple[int, int, int, int]]:
    """Each token's step, sentence, word and hold. Sentences and words are named by their first token."""
    text = "".join(pieces)
    words = split_words(text)
    if not words:
        return [(0, 0, 0, Hold.PROTECTED)] * len(pieces)
    holds = hold_words(text, words, question)
    if has_thinking(text) and not prune_reply:
        # What the user reads stays whole, as one last step.
        first = bisect_left(words, reply_start(text), key=lambda word: word.start)
        words[first:] = [replace(word, step=words[-1].step) for word in words[first:]]
        holds[first:] = [Hold.PROTECTED] * (len(words) - first)
    claims = _claimed_from(text, words)
    marks: list[tuple[int, int, int, int]] = []
    first_of_sentence: dict[int, int] = {}
    first_of_word: dict[int, int] = {}
    # A step is numbered by the tokens, as one token can swallow a whole short step.
    steps: dict[int, int] = {}
    for place, (piece, offset) in enumerate(zip(pieces, accumulate(map(len, pieces), initial=0), strict=False)):
        visible = offset + (len(piece) - len(piece.lstrip()) if piece.strip() else 0)
        index = bisect_right(claims, visible) - 1
        word = words[index]
        sentence = first_of_sentence.setdefault(word.sentence, place)
        step = steps.setdefault(word.step, len(steps))
        marks.append((step, sentence, first_of_word.setdefault(index, place), holds[index]))
    return marks


def _claimed_from(text: str, words: list[Word]) -> list[int]:
    """Where each word's claim starts. A word owns the spaces before it and the line breaks after it."""
    pairs = pairwise(words)
    return [0, *(max(before.end, text.rfind("\n", before.end, word.start) + 1) for before, word in pairs)]
