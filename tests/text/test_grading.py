from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_trainer import is_correct
from hab_trainer.data.problems import load_problems
from hab_trainer.text.answers import find_answer
from tests.shared_data import ROOT, graded_traces, needs_shared_data

STATEMENTS = ["The answer is {}.", "#### {}", r"So \boxed{{{}}}", "She has {} apples.", "2 + 2 = 4\n**Answer:** {}"]


@given(st.integers(-(10**9), 10**9), st.sampled_from(STATEMENTS), st.sampled_from(["{}", "{:,}", "{}.00"]))
def test_a_number_matches_however_it_is_written_and_its_neighbour_does_not(number, statement, spelling):
    completion = statement.format(spelling.format(number))
    assert is_correct(completion, float(number))
    assert not is_correct(completion, number + 1)


@given(st.text(st.sampled_from("ab \n.$\\{}=-/#:"), max_size=30))
def test_text_with_no_digit_never_equals_a_large_number(text):
    assert not is_correct(text, 731)


@pytest.mark.parametrize(
    ("completion", "answer", "correct"),
    [
        (r"\boxed{\frac{1}{2}}", "0.5", True),
        (r"\boxed{3} no, \boxed{4}", "3", False),
        ("The answer is 2/3.", "0.6666666667", True),
        ("The answer is 25.", "025", True),
        (r"\boxed{2\sqrt{2}}", r"\sqrt{8}", True),
        ("The answer is (B) because", "B", True),
        ("The answer is A bit unclear", "A", False),
        (r"\boxed{5} </think> It is 6.", "5", False),
        ("45 * 8 = 360. He picks 360 sacks from the 8 trees.", "360", True),
        ("It costs $1,200.50.", "Work.\n#### 1200.5", True),
        ("20% of 20 = 4\nTotal: $20 + $4 + $5 = **$29**", "29", True),
        (r"5 - 1 = 4. In all 20 + 4 = \textbf{24}", "24", True),
        ("The answer is 7.\n\nI hope this answer is helpful!", "7", True),
        ("To find the answer: first add 3 and 4.\nHe has 7.", "7", True),
        ("#### Conclusion\nSo he has 7 apples.", "7", True),
        ("#### 7\nThat took 2 steps.", "7", True),
        ("Answer: In 5 days the shop sells 60 pens.", "60", True),
        ("The answer is 60 pens in 5 days.", "60", True),
        ("So the total = 15 + 7 apples, which is 22.", "22", True),
        ("It must be so.\nTherefore, option B is correct.", "B", True),
        ("The answer is B as shown.", "B", True),
        ("(A) is false.\n(B) is false.\nSo the correct option is (C).", "A", False),
        ("", "0", False),
        ("It is 3.5.", "3,5", True),
        ("It is 1.", "1,000", False),
        ("<think>\nSo the answer is 7. Wait", "7", False),
    ],
)
def test_examples(completion, answer, correct):
    assert is_correct(completion, answer) is correct


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "least"),
    [("gsm8k_gpt3_graded.jsonl", 0.995), ("gsm8k_qwen25_7b.jsonl", 0.995), ("math_qwen_8_samples.jsonl", 0.98)],
)
def test_grades_agree_with_the_published_ones(name, least):
    agreed = [is_correct(solution, answer) == grade for _, solution, answer, grade in graded_traces(name)]
    assert sum(agreed) / len(agreed) >= least


@needs_shared_data
@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("problems/*")))
def test_every_known_answer_grades_itself_right(name):
    answers = {problem.answer for problem in load_problems(ROOT / "problems" / name)}
    assert [answer for answer in answers if not is_correct(rf"So \boxed{{{answer}}}.", answer)] == []


def test_an_answer_that_sympy_cannot_finish_is_wrong_on_any_thread():
    cases = [(r"\boxed{9^{9^{9^{9}}}}", r"\sqrt{2}"), (r"\boxed{2\sqrt{2}}", r"\sqrt{8}"), (r"\boxed{x}", "y")]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(is_correct, *zip(*cases, strict=True), timeout=300)) == [False, True, False]
    assert [is_correct(*case) for case in cases] == [False, True, False]


@pytest.mark.parametrize("loop", ["\\(", "\\[", "$", "1,000", "1 ", "####", "answer is\n", "\\text{"])
def test_a_model_caught_in_a_loop_is_wrong_without_a_search_of_the_whole_loop(loop):
    completion = f"The answer is {loop * 20000}"
    assert len(find_answer(completion).statement) <= 1000
    assert not is_correct(completion, 7)
