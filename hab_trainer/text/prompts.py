"""Every prompt that is sampled from, trained on or served."""

Messages = list[dict[str, str]]

CHAIN_OF_THOUGHT = "Please reason step by step, and put your final answer within \\boxed{}."
ROUTING = "Is the solution short, medium or long?"


def with_instruction(question: str, instruction: str | None) -> str:
    """The user's turn: the question, then the instruction on a line of its own."""
    return f"{question}\n{instruction}" if instruction else question


def build_prompt(question: str, instruction: str | None = None) -> Messages:
    return [{"role": "user", "content": with_instruction(question, instruction)}]


def limit_words(instruction: str, max_words_per_step: int) -> str:
    """Keep a sampler from meeting a step range by writing a few huge steps."""
    return f"{instruction} Use at most {max_words_per_step} words per step."
