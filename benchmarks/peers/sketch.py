"""Sketch-of-Thought (Aytes et al., 2025): a classifier picks one of three terse styles, each taught by examples."""

import time
from collections.abc import Sequence

from transformers import pipeline

from hab_trainer.evaluation.bench import Bench, Reply
from hab_trainer.text.baselines import few_shot

CLASSIFIER = "saytes/SoT_DistilBERT"
_TEMPERATURE = 0.5
_ENDING = " Put the final answer in \\boxed{}."
# In the order of the classifier's labels.
STYLES = {
    "symbols": (
        "Solve with named quantities and equations, one to a line, and no prose.",
        (
            ("A tap fills 6 litres a minute. How much after 9 minutes?", "r = 6\nt = 9\nV = 6 * 9 = 54\n\\boxed{54}"),
            ("Of 85 seats, 37 are taken. How many are free?", "all = 85\ntaken = 37\nfree = 85 - 37 = 48\n\\boxed{48}"),
            (
                "Uma picks 14 pears and 22 plums, and shares them among 4 bowls. How many go in each?",
                "fruit = 14 + 22 = 36\neach = 36 / 4 = 9\n\\boxed{9}",
            ),
        ),
    ),
    "concepts": (
        "Solve by linking the key ideas with arrows, and write no sentences.",
        (
            ("Which gas do leaves give off by day?", "leaves → photosynthesis → oxygen\n\\boxed{oxygen}"),
            ("What money is used in Porto?", "Porto → Portugal → euro area\n\\boxed{euro}"),
            ("All wrens are birds, and no bird has gills. Has a wren gills?", "wren → bird → no gills\n\\boxed{no}"),
        ),
    ),
    "shorthand": (
        "Solve in the abbreviations and notation of the field, as one specialist would for another.",
        (
            ("The voltage over a resistor doubles. What does its power do?", "P = V²/R; 2V ⇒ 4P\n\\boxed{4 times}"),
            ("How does binary search scale?", "T(n) = T(n/2) + O(1)\n\\boxed{O(log n)}"),
            ("Which hormone is lacking in type 1 diabetes?", "T1DM: β-cell loss ⇒ ↓insulin\n\\boxed{insulin}"),
        ),
    ),
}


def sketch_of_thought(chooser: str, bench: Bench, questions: Sequence[str]) -> list[Reply]:
    """`chooser` is a classifier's name, or one of `STYLES` for all questions."""
    styles, seconds = ([chooser] * len(questions), 0.0) if chooser in STYLES else _classify(chooser, questions)
    prompts = [
        few_shot(STYLES[style][0] + _ENDING, STYLES[style][1], q) for style, q in zip(styles, questions, strict=True)
    ]
    return [reply.plus_seconds(seconds) for reply in bench.ask(prompts, temperature=_TEMPERATURE)]


def _classify(name: str, questions: Sequence[str]) -> tuple[list[str], float]:
    classify = pipeline("text-classification", name)
    styles = {label: list(STYLES)[int(index)] for index, label in classify.model.config.id2label.items()}
    start = time.perf_counter()
    labels = classify(list(questions), truncation=True, batch_size=32)
    return [styles[label["label"]] for label in labels], (time.perf_counter() - start) / len(questions)
