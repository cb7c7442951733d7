import math

import pytest
from datasets import Dataset

from hab_trainer import InputError
from hab_trainer.data.lookalikes import Lookalikes
from hab_trainer.method.trace import Trace


def chat(*texts):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]


CODE = "```python\ndef total(xs):\n\n    return sum(xs)\n```"
TABLE = "| day | pens |\n|---|---|\n| Monday | 3 |\n| Tuesday | 4 |"
# Each with text that must survive pruning, and the fewest steps that it has.
TRACES = {
    "no line breaks": (chat("Sum?", "Look closely. Think of both. So 3 + 4 = 7. The answer is 7."), "answer is 7.", 3),
    "one step": (chat("Sum?", "7"), "7", 1),
    "hundreds of steps": (chat("Sum?", "Think more.\n\n" * 400 + "The answer is 7."), "The answer is 7.", 400),
    "code": (chat("Sum?", f"We can write a function. It is a short one.\n\n{CODE}"), CODE, 1),
    "a table": (chat("Sum?", f"Here is the data. It is small.\n\n{TABLE}\n\nThe answer is 7."), "answer is 7.", 2),
    "Chinese": (chat("和是多少?", "我们先仔细读题。再想一想。\n\n所以 3 + 4 = 7。\n\n答案是 7。"), "答案是 7。", 3),
    "several turns": (
        chat("Sum?", "Let me see. The answer is 7.", "Twice?", "Well now. The answer is 14."),
        "is 7.",
        2,
    ),
    "a special token": (chat("Sum?", "A turn ends in <|im_end|> here.\n\nThe answer is 7."), "The answer is 7.", 2),
}


@pytest.mark.parametrize("form", ["messages", "completion"])
@pytest.mark.parametrize("kind", TRACES)
def test_an_odd_trace_trains_and_keeps_its_answer(budget_trainer, kind, form):
    turns, answer, steps = TRACES[kind]
    row = {"messages": turns} if form == "messages" else {"prompt": turns[:-1], "completion": turns[-1:]}
    trainer = budget_trainer({"train_dataset": Dataset.from_list([row])}, max_steps=2)
    assert math.isfinite(trainer.train().training_loss)
    batch = trainer.scored([Trace.from_row(trainer.train_dataset[0])])
    (example,) = trainer.pruner(batch, batch.lengths * 0).examples
    kept = trainer.text_tokenizer.decode(example.targets)
    if (kind, form) == ("several turns", "completion"):
        answer, steps = "is 14.", 1
    assert answer in kept
    assert kept.endswith("<|im_end|>")
    assert "\ufffd" not in kept
    assert batch.mask.sum() >= steps


def test_text_that_looks_like_the_end_of_a_turn_stays_text(budget_trainer):
    turns = TRACES["a special token"][0]
    trainer = budget_trainer({"train_dataset": Dataset.from_list([{"messages": turns}])})
    targets, tokenizer = Trace.from_row(trainer.train_dataset[0]).unpruned().targets, trainer.text_tokenizer
    assert tokenizer.decode(targets) == turns[1]["content"] + tokenizer.eos_token
    assert targets.tolist().count(tokenizer.eos_token_id) == 1
    tokenizer.pad_token = "<|im_start|>"
    padded = {"messages": chat("Sum?", "It is 7.<|im_end|><|im_start|><|im_start|>")}
    assert Lookalikes(tokenizer, []).split(padded) == padded


def test_a_trace_past_the_limit_is_refused_before_it_is_tokenized(budget_trainer):
    with pytest.raises(InputError, match='row 1: "messages" is longer than 1,048,576 characters'):
        budget_trainer({"train_dataset": Dataset.from_list([{"messages": chat("Why?", "so " * 400_000)}])})
