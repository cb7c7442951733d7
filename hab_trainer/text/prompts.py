"""Every prompt that is sampled from, trained on or served."""

import re

from hab_trainer.text.depth import DepthScheme
from hab_trainer.text.effort import FORMAT_2_LINES, Dial, split_effort

Messages = list[dict[str, str]]

CHAIN_OF_THOUGHT = "Please reason step by step, and put your final answer within \\boxed{}."
ROUTING = "Is the solution short, medium or long?"
_INSTRUCTION = re.compile(rf"\n(?:{re.escape(CHAIN_OF_THOUGHT)}|Let's solve the problem step-by-step with .*)\Z")


def with_instruction(question: str, instruction: str | None) -> str:
    """The user's turn: the question, then the instruction on a line of its own."""
    return f"{question}\n{instruction}" if instruction else question


def without_instruction(user_turn: str) -> str:
    """Saved models know their training questions by this text, so what it strips cannot change."""
    return _INSTRUCTION.sub("", split_effort(user_turn, FORMAT_2_LINES)[0].strip())


def build_prompt(question: str, instruction: str | None = None, opening: str | None = None) -> Messages:
    """With an `opening`, the model goes on from those first words of its reply."""
    asked = [{"role": "user", "content": with_instruction(question, instruction)}]
    return [*asked, {"role": "assistant", "content": opening}] if opening else asked


def steered_prompt(
    question: str, scheme: DepthScheme | None, depth: str | None, effort: str | None, dial: Dial | None
) -> Messages:
    """The question, the depth's instruction, then the effort's line, which the default effort does not need.

    A question may end in such a line already, as it would for any other client. `effort` overrules that.
    """
    question, named = split_effort(question, dial.lines if dial else {})
    lines, effort = [scheme.instruction(depth)] if scheme and depth else [], effort or named
    if dial and effort and effort != dial.default:
        lines.append(dial.lines[effort])
    return build_prompt(question, "\n".join(lines))


def without_system_turn(prompt: Messages) -> Messages:
    """Its text opens the first user turn instead."""
    if prompt[0]["role"] != "system":
        return prompt
    rule, first, *rest = prompt
    return [{**first, "content": f"{rule['content']}\n\n{first['content']}"}, *rest]


def opening_of(prompt: Messages) -> str:
    return prompt[-1]["content"] if prompt[-1]["role"] == "assistant" else ""


def limit_words(instruction: str, max_words_per_step: int) -> str:
    """Keep a sampler from meeting a step range by writing a few huge steps."""
    return f"{instruction} Use at most {max_words_per_step} words per step."
