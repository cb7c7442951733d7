import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_trainer import is_correct, prepare_budget_dataset, sample_portfolio
from hab_trainer.text.closing import without_closing
from tests import toy

QUESTION = "3 bags hold 4 pens each. How many pens is that?"
CLOSINGS = [
    "\nSo she has 12 pens.",
    "\n#### 12\nThe answer is: 12",
    "\n\nTherefore, that is $\\boxed{12}$ pens.",
    "\nThe 3 bags hold 12 pens. The final answer is:\n\\[\\boxed{12}\\]",
]


@pytest.mark.parametrize("closing", CLOSINGS)
@pytest.mark.parametrize("working", ["She has 3 bags. That is 3 * 4 = 12 pens.", "\\[\n3 \\times 4 = 12\n\\]"])
def test_a_closing_that_repeats_the_answer_goes(working, closing):
    assert without_closing(working + closing, QUESTION) == working


@pytest.mark.parametrize(
    "solution",
    [
        "",
        "I cannot tell.",
        "She has 3 * 4 = 12 pens. So she needs 3 bags.",
        "She has 3 * 4 = 12 pens. The answer is B.",
        "She has 3 * 4 = 12 pens. So no, she has too few. The answer is no.",
        "She has 3 * 4 = 12 pens. That is 12 / 2 = 6 pairs.\nShe keeps 12 - 6 = 6.",
        "She keeps 100 - 25 = 75.\nIn percent, (75 / 100) * 100 = 75%.",
        "60 / 2 = 30 drop out. That leaves 60 – 30 = 30.",
        "60 / 2 = 30 drop out.\nLeft = 60 - 30\nLeft = 30",
        "60 / 2 = 30 drop out. 60 minus 30 leaves 30.",
        "3 * 4 = 12 pens.\n```python\nassert pens() == 12\n```",
        "Ann has 3 * 4 = 12 pens. So Ann has more than Bob.",
        "3 * 4 = 12 pens. So it is (B) 12.",
        "<reasoning>\n3 * 4 = 12 pens.\n</reasoning>\n<result>12</result>",
        "Since 3 * 4 = 12, we have:\n\\[ 12 \\]",
        "x = 8 / 2 = 4. Check: 3 * 4 + 30 = 42. So x is 4.",
        "<think>\n3 * 4 = 12.\n</think>\n\nShe has 12 pens.",
    ],
)
def test_a_closing_that_adds_something_stays(solution):
    assert without_closing(solution, QUESTION) == solution


@pytest.mark.parametrize(
    ("asked", "closing"),
    [
        ("Put it in \\boxed{}.", "That is \\boxed{12}."),
        ("End with ####.", "#### 12"),
        ("End with your answer.", "The answer is 12."),
        ("Termina con 'Respuesta: N'.", "Respuesta: 12"),
        ("请以“答案：”结尾", "答案：12"),
    ],
)
def test_a_closing_stays_only_where_the_question_asks_for_it(asked, closing):
    solution = f"3 * 4 = 12.\n{closing}"
    assert without_closing(solution, f"{QUESTION} {asked}") == solution
    assert without_closing(solution, QUESTION) == "3 * 4 = 12."


@given(changes=st.lists(st.integers(1, 999), min_size=1, max_size=5), closing=st.sampled_from(CLOSINGS[:3]))
def test_every_step_stays(changes, closing):
    total, steps = 7, []
    for change in changes:
        steps.append(f"She gets {total} + {change} = {total + change}.")
        total += change
    working = "\n".join(steps)
    assert without_closing(working + closing.replace("12", str(total)), f"Add {changes} to 7.") == working


@pytest.mark.parametrize(("wants_closing", "keep"), [(False, False), (True, False), (False, None)])
def test_traces_lose_their_closing_only_on_request_and_if_the_grader_agrees(toy_model, wants_closing, keep):
    def grader(completion, answer):
        return is_correct(completion, answer) and ("The answer is" in completion or not wants_closing)

    settings = {"samples_per_depth": 0, "max_new_tokens": 200} | ({} if keep is None else {"keep_closings": keep})
    portfolio = sample_portfolio(toy_model, toy.PROBLEMS[:3], grader=grader, **settings)
    assert all("The answer is" in row["completion"] for row in portfolio if row["correct"])
    traces = prepare_budget_dataset(portfolio)
    assert {"The answer is" in row["completion"][0]["content"] for row in traces} == {wants_closing or keep is None}
