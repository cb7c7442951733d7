from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_trainer import DepthScheme, InputError
from hab_trainer.text.cleaning import clean_trace, without_blank_lines
from hab_trainer.text.steps import count_steps, fewest_final_steps, split_words

MARKS = [
    "\n",
    "\n\n",
    " ",
    ". ",
    "1. ",
    "Step 2:",
    "$",
    "$$",
    r"\(",
    r"\)",
    "```",
    "**",
    "(",
    ")",
    "。",
    "=",
    "</think>",
]
messy = st.lists(st.one_of(st.sampled_from(MARKS), st.text(max_size=6))).map("".join)


def split_steps(text):
    steps = (list(words) for _, words in groupby(split_words(text), key=lambda word: word.step))
    return [text[step[0].start : step[-1].end] for step in steps]


@given(messy)
def test_steps_hold_every_visible_character_once_and_in_order(text):
    assert "".join("".join(split_steps(text)).split()) == "".join(text.split())


@given(messy, messy, st.integers(1, 30))
def test_no_ending_gives_fewer_steps_than_the_floor(opening, ending, limit):
    assert fewest_final_steps(opening, limit) <= count_steps(opening + ending, limit)


@pytest.mark.parametrize(
    ("opening", "floor"),
    [("A b.\n\nC d.\n\nE f.\nG", 3), ("A b. C d. E f.\n", 1), ("A b.\nC (d\ne f\ng h\n", 1), ("a " * 70 + "\n", 3)],
)
def test_the_floor_counts_what_is_settled(opening, floor):
    assert fewest_final_steps(opening) == floor


@given(messy)
def test_words_are_slices_and_sentences_stay_within_a_step(text):
    words, step_of = split_words(text), {}
    assert all(text[word.start : word.end] == word.text for word in words)
    assert all(step_of.setdefault(word.sentence, word.step) == word.step for word in words)
    assert sorted({word.step for word in words}) == list(range(len(split_steps(text))))


@given(st.lists(st.from_regex(r"[A-Z][a-z]{3,6}( [a-z]{3,6}){1,5}\.", fullmatch=True), min_size=1, max_size=9))
def test_paragraphs_lines_and_numbered_items_are_steps(steps):
    numbered = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
    assert split_steps("\n\n".join(steps)) == split_steps("\r\n".join(steps)) == split_steps(" ".join(steps)) == steps
    assert split_steps(clean_trace(numbered)) == steps


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("1. Add:\n   - a\n   - b\n2. Done.", ["1. Add:\n   - a\n   - b", "2. Done."]),
        ("So:\n\n\\[\na\n\nb\n\\]\n\nDone.", ["So:\n\n\\[\na\n\nb\n\\]", "Done."]),
        ("Mr. Li pays $1.50 for it. He has $2.", ["Mr. Li pays $1.50 for it.", "He has $2."]),
        ("先加。再减。", ["先加。", "再减。"]),
        ("", []),
    ],
)
def test_examples(text, steps):
    assert split_steps(text) == steps


def test_one_huge_step_counts_as_several():
    assert count_steps("word " * 70, max_words_per_step=30) == 3


def test_cleaning_leaves_code_and_maths():
    text = "**Step 1:** So 2**3 = <<2*4=8>>8.  \r\n\r\n\r\n```\n# note\n1. x\n```"
    assert clean_trace(text) == "So 2**3 = 8.\n\n```\n# note\n1. x\n```"


def test_depth_schemes():
    assert [DepthScheme.parse("gsm8k").depth(steps) for steps in (1, 2, 3)] == ["short", "medium", "long"]
    assert DepthScheme.parse("math").instruction("medium") == "Let's solve the problem step-by-step with 3 to 4 steps."
    assert DepthScheme.balanced([1, 2, 2, 3, 5, 5, 6, 7, 9]) == DepthScheme(2, 5)
    with pytest.raises(InputError, match="Unknown depth scheme"):
        DepthScheme.parse("deep")


@pytest.mark.parametrize("text", ["x**-1 and y**-2", "Call f(**kw).", "The total is:\n25. Done"])
def test_cleaning_changes_no_content(text):
    assert clean_trace(text) == text


def test_paragraphs_of_prose_close_up_and_stay_steps():
    text = "She has 3 bags.\n\nThat is:\n\n\\[ 3 * 4 = 12 \\]\n\n12 pens cost $6."
    assert without_blank_lines(text) == text.replace("\n\n", "\n")
    assert count_steps(without_blank_lines(text)) == count_steps(text) == 3


@pytest.mark.parametrize(
    "block",
    [
        "- 3 bags\n- 4 pens",
        "| a | b |\n| 3 | 4 |",
        "```\na = 3\n\nb = 4\n```",
        "> 3 bags",
        "---",
        "    a = 3",
        "2. Pens",
        "a | b\n--- | ---\n3 | 4",
        "~~~\na = 3\n\nb = 4\n~~~",
        "- 3 bags\nof pens",
    ],
)
def test_the_blank_lines_that_markdown_needs_stay(block):
    text = f"She has these.\n\n{block}\n\nThat is 12."
    assert without_blank_lines(text) == text


@pytest.mark.parametrize("thoughts", ["", "3 bags.\n\n3 * 4 = 12."])
def test_a_reasoning_model_keeps_its_blank_lines(thoughts):
    text = f"<think>\n{thoughts}\n</think>\n\nShe has 12."
    assert without_blank_lines(text) == text
