"""Skeleton-of-Thought (Ning et al., 2023): outline, expand each point on its own, then answer."""

import re
from collections.abc import Sequence

from hab_trainer.evaluation.bench import Bench, Reply
from hab_trainer.text.prompts import Messages, build_prompt
from hab_trainer.text.thinking import THINK_TAG

_OUTLINE = "Outline the solution as a numbered list of 3 to 10 points, each of 3 to 5 words. Write nothing else."
_MOST_POINTS = 10
CAPS = (256, 128, 32)  # In tokens: for the outline, each point and the answer.


def skeleton_of_thought(caps: Sequence[int], bench: Bench, questions: Sequence[str]) -> list[Reply]:
    cap = dict(zip(("outline", "point", "answer"), caps, strict=True))

    def ask(stage: str, prompts: Sequence[Messages]) -> list[Reply]:
        return bench.ask(prompts, max_new_tokens=min(cap[stage], bench.decoding.max_new_tokens))

    outlines = ask("outline", [build_prompt(question, _OUTLINE, "1.") for question in questions])
    points = [points_of(outline) for outline in outlines]
    prompts = [_expanding(q, own, point) for q, own in zip(questions, points, strict=True) for point in own]
    written = iter(ask("point", prompts))
    expansions = [[next(written) for _ in own] for own in points]
    bodies = ["\n".join(THINK_TAG.sub("", point.text).strip() for point in own) for own in expansions]
    endings = ask(
        "answer", [build_prompt(q, None, f"{body}\nThe answer is") for q, body in zip(questions, bodies, strict=True)]
    )
    return [
        _whole_reply([outline, *own], last) for outline, own, last in zip(outlines, expansions, endings, strict=True)
    ]


def points_of(outline: Reply) -> list[str]:
    """The numbered lines, without one that the cap cut short."""
    whole = THINK_TAG.sub("", outline.text if outline.finished else outline.text.rpartition("\n")[0] or outline.text)
    return list(dict.fromkeys(line.strip() for line in re.findall(r"(?m)^\d+\..*", whole)))[:_MOST_POINTS]


def _expanding(question: str, points: Sequence[str], point: str) -> Messages:
    task = "\n".join(["Outline:", *points, f"Work out point {point.partition('.')[0]} alone, in one or two sentences."])
    return build_prompt(question, task, point)


def _whole_reply(earlier: Sequence[Reply], last: Reply) -> Reply:
    # A box in a point would be graded in place of the answer.
    body, lead, answer = last.text.rpartition("\nThe answer is")
    whole = last._replace(text=body.replace("\\boxed{", "{") + lead + answer)
    for stage in earlier:
        whole = whole._replace(
            num_tokens=whole.num_tokens + stage.num_tokens, finished=whole.finished and stage.finished
        )
        whole = whole.plus_seconds(stage.seconds)
    return whole
