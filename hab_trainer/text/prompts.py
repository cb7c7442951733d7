"""Every prompt that is sampled from, trained on or served."""

import re

from hab_trainer.text.effort import split_effort

Messages = list[dict[str, str]]

CHAIN_OF_THOUGHT = "Please reason step by step, and put your final answer within \\boxed{}."
ROUTING = "Is the solution short, medium or long?"
_INSTRUCTION = re.compile(rf"\n(?:{re.escape(CHAIN_OF_THOUGHT)}|Let's solve the problem step-by-step with .*)\Z")


def with_instruction(question: str, instruction: str | None) -> str:
    """The user's turn: the question, then the instruction on a line of its own."""
    return f"{question}\n{instruction}" if instruction else question


def without_instruction(user_turn: str) -> str:
    return _INSTRUCTION.sub("", split_effort(user_turn)[0].strip())


def build_prompt(question: str, instruction: str | None = None, opening: str | None = None) -> Messages:
    """With an `opening`, the model goes on from those first words of its reply."""
    asked = [{"role": "user", "content": with_instruction(question, instruction)}]
    return [*asked, {"role": "assistant", "content": opening}] if opening else asked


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
