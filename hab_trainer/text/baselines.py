"""The prompts that a trained model has to beat. They cost no training."""

from collections.abc import Callable, Sequence
from functools import partial

from hab_trainer.text.prompts import CHAIN_OF_THOUGHT, Messages, build_prompt

_DRAFT_RULE = (
    "Reason in steps, and note each step in five words or fewer. End with #### followed by the final answer alone."
)
_DRAFTS = (
    ("A crate holds 14 melons. 5 are sold. How many are left?", "14 - 5 = 9. #### 9"),
    ("Ivo has 7 stamps and is given 16 more. How many has he now?", "7 + 16 = 23. #### 23"),
    ("A hall has 6 rows of 12 seats. How many seats is that?", "6 * 12 = 72. #### 72"),
    ("4 friends share 52 cards equally. How many does each get?", "52 / 4 = 13. #### 13"),
    ("Noor had $40 and bought 3 mugs at $8 each. How much is left?", "3 * 8 = 24; 40 - 24 = 16. #### 16"),
    ("A pond had 19 ducks. More landed, and now it has 31. How many landed?", "31 - 19 = 12. #### 12"),
    ("A bus carries 25 people. 9 get off and 4 get on. How many ride on?", "25 - 9 = 16; 16 + 4 = 20. #### 20"),
    ("Tam bakes 18 rolls and 27 buns, and packs 5 to a bag. How many bags?", "18 + 27 = 45; 45 / 5 = 9. #### 9"),
)


def few_shot(rule: str, examples: Sequence[tuple[str, str]], question: str) -> Messages:
    """The rule as the system prompt, each example as a finished exchange, then the question."""
    shots = [turn for asked, reply in examples for turn in build_prompt(asked, opening=reply)]
    return [{"role": "system", "content": rule}, *shots, *build_prompt(question)]


PROMPT_BASELINES: dict[str, Callable[[str], Messages]] = {
    "bare": build_prompt,
    "cot": partial(build_prompt, instruction=CHAIN_OF_THOUGHT),
    "concise": partial(build_prompt, instruction="Be concise."),
    # Small models ignore the instruction, so their reply is begun for them.
    "answer_only": partial(build_prompt, instruction="Give the final answer alone.", opening="The answer is"),
    "chain_of_draft": partial(few_shot, _DRAFT_RULE, _DRAFTS),
}
