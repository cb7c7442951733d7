"""Plan the passes that read a batch of prompts: what they start with in common runs once, and little is padding."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

Tokens = list[int]
# Every pass pads its rows, so a second one must save enough to be worth that.
_WORTH_A_PASS = 0.8
_TOKENS_WORTH_A_GROUP = 160


def shared_opening(prompts: Sequence[Tokens]) -> Tokens:
    """It leaves each prompt its last token, which gives the first logits."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def families(prompts: Sequence[Tokens]) -> list[list[int]]:
    """Runs of neighbours, by index, that are mostly one text: the same question under other instructions."""
    common, runs = len(shared_opening(prompts)), list[list[int]]()
    for index, prompt in enumerate(prompts):
        if runs and 2 * (len(shared_opening([prompts[index - 1], prompt])) - common) >= len(prompt) - common:
            runs[-1].append(index)
        else:
            runs.append([index])
    return runs


def like_lengths(prompts: Sequence[Tokens]) -> list[slice]:
    """Groups of whole families. Each ends once its padding has cost as much as starting another would."""
    starts, longest, padding = [0], 0, 0
    for run in families(prompts):
        length = max(len(prompts[index]) for index in run)
        longest = max(longest, length)
        padding += longest - length
        if padding > _TOKENS_WORTH_A_GROUP:
            starts, longest, padding = [*starts, run[0]], length, 0
    return [slice(*ends) for ends in pairwise([*starts, len(prompts)])]


def passes(prompts: Sequence[Tokens]) -> list[tuple[list[Tokens], list[int]]]:
    """For each pass, its rows' tokens, and the row of the pass before that each goes on from."""
    opening = shared_opening(prompts)
    rests, first = [prompt[len(opening) :] for prompt in prompts], [([opening], [0])] if opening else []
    runs = families(prompts)
    stems = [shared_opening([rests[index] for index in run]) for run in runs]
    parents = [number for number, run in enumerate(runs) for _ in run]
    tails = [rest[len(stems[parent]) :] for rest, parent in zip(rests, parents, strict=True)]
    if all(stems) and _area(stems) + _area(tails) < _WORTH_A_PASS * _area(rests):
        return [*first, (stems, [0] * len(stems)), (tails, parents)]
    return [*first, (rests, [0] * len(rests))]


def _area(rows: Sequence[Tokens]) -> int:
    return len(rows) * max(map(len, rows))
