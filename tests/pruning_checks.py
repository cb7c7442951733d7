"""Prune a text as training would, and check what must survive. The checks share no code with the package."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from hab_trainer.method.pruning import select_tokens
from hab_trainer.method.splicing import Splicer
from hab_trainer.method.trace import Trace

NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
PAIRS = [("(", ")"), ("[", "]"), ("{", "}"), (r"\(", r"\)"), (r"\[", r"\]"), (r"\begin", r"\end"), ("<<", ">>")]
SYMMETRIC = ["$$", "```", "**"]


class Result(NamedTuple):
    text: str
    last_token: int
    kept: int
    total: int


def outline(outliner, question, solution):
    chat = [{"role": "user", "content": question}, {"role": "assistant", "content": solution}]
    ids = outliner.tokenizer.apply_chat_template(chat, return_dict=False)
    return Trace.from_row(outliner(ids, ids))


def prune(tokenizer, trace, retention, unit, seed=0):
    scores = np.random.default_rng(seed).random(len(trace.input_ids))
    keep = select_tokens(trace, scores, np.full(trace.step.max() + 1, retention), unit)
    reply = trace.example(*Splicer(tokenizer)(trace, keep)).targets.tolist()
    return Result(tokenizer.decode(reply[:-1]), reply[-1], len(reply), int(trace.is_reply.sum()))


def faults(original, pruned):
    """A delimiter counts only if the original had it balanced."""
    found = [f"number {number}" for number in Counter(NUMBER.findall(pruned)) - Counter(NUMBER.findall(original))]
    for left, right in PAIRS:
        if original.count(left) == original.count(right) and pruned.count(left) != pruned.count(right):
            found.append(left)
    found += [mark for mark in SYMMETRIC if pruned.count(mark) % 2 > original.count(mark) % 2]
    return found + [tag for tag in ("<think>", "</think>") if pruned.count(tag) != original.count(tag)]
