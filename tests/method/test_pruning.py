import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_trainer.data.outlining import Outliner
from hab_trainer.method.pruning import protected_tokens, select_tokens
from hab_trainer.method.trace import Trace
from tests.pruning_checks import faults, outline, prune

numbers = st.one_of(st.integers(0, 10**7).map("{:,}".format), st.decimals(0, 999, places=2).map(str))
pieces = st.one_of(
    st.sampled_from(
        ["we", "then see", "the rest", "naïve 🙂", "所以", "Mr. Li", "(an aside. Truly)", "**bold. Text**"]
    ),
    numbers,
    st.builds(r"\( {} + {} = {} \)".format, numbers, numbers, numbers),
    st.builds("\\[\n\\frac{{{}}}{{{}}}\n\\]".format, numbers, numbers),
    st.builds("\n```\nx = [{}]\n\ny = x\n```\n".format, numbers),
)
sentences = st.lists(pieces, min_size=1, max_size=4).map(lambda words: f"So {' '.join(words)}.")
bodies = st.lists(st.tuples(sentences, st.sampled_from([" ", "\n", "\n\n"])).map("".join), max_size=8).map("".join)
units = st.sampled_from(["sentence", "word"])


@pytest.fixture(scope="module")
def outliner(smol_tokenizer):
    return Outliner(smol_tokenizer)


@given(body=bodies, answer=numbers, retention=st.floats(0, 1), unit=units, seed=st.integers(0, 99))
def test_the_answer_and_every_span_survive_whole(outliner, body, answer, retention, unit, seed):
    solution = f"{body}The answer is {answer}."
    result = prune(outliner.tokenizer, outline(outliner, "How many?", solution), retention, unit, seed)
    assert result.text.endswith(f"The answer is {answer}.")
    assert result.last_token == outliner.tokenizer.eos_token_id
    assert faults(solution, result.text) == []
    assert "\ufffd" not in result.text


@given(body=bodies, unit=units)
def test_full_retention_changes_nothing(outliner, body, unit):
    solution = f"{body}The answer is 4."
    assert prune(outliner.tokenizer, outline(outliner, "How many?", solution), 1, unit).text == solution


@given(body=bodies, retention=st.floats(0.05, 1), unit=units)
def test_the_budget_holds_and_the_probe_is_nested(outliner, body, retention, unit):
    trace = outline(outliner, "How many?", f"{body}The answer is 4.")
    scores, shares = np.random.default_rng(0).random(len(trace.step)), np.full(trace.step.max() + 1, retention)
    keep = select_tokens(trace, scores, shares, unit)
    assert keep[~trace.is_reply].all()
    assert keep[trace.is_reply].sum() <= max(
        retention * trace.is_reply.sum() + 0.01, protected_tokens(trace, unit).sum()
    )
    assert not (select_tokens(trace, scores, shares - 0.05, unit, among=keep) & ~keep).any()


def kept_sentences(steps, sizes, scores, retention):
    sentence = np.repeat(np.arange(len(sizes)), sizes)
    tokens = np.arange(len(sentence))
    trace = Trace(tokens, np.array(steps)[sentence], sentence, tokens, np.zeros_like(tokens))
    keep = select_tokens(trace, np.array(scores, float)[sentence], np.array(retention), "sentence")
    return sorted(set(sentence[keep].tolist()))


@pytest.mark.parametrize(
    ("steps", "sizes", "scores", "retention", "kept"),
    [
        pytest.param([0, 0, 1], [3, 2, 4], [1, 9, 5], [0.4, 0.5], [1], id="a step buys its best sentence"),
        pytest.param([0, 0, 1], [3, 2, 4], [1, 9, 5], [0.8, 0.5], [1, 2], id="what it has left helps another"),
        pytest.param([0, 0, 1], [2, 2, 4], [1, 2, 9], [0.5, 0.5], [0, 1], id="its own budget comes before the pool"),
        pytest.param([0, 1], [10, 10], [5, 5], [0.7, 0.3], [0], id="the first step is the harder"),
        pytest.param([0, 1], [10, 10], [5, 5], [0.3, 0.7], [1], id="the last step is the harder"),
        pytest.param([0, 0, 1, 2], [5, 5, 6, 6], [9, 8, 7, 7], [0.5] * 3, [0, 1], id="buying one costs no rank"),
    ],
)
def test_sentences_follow_their_scores_and_their_steps_budgets(steps, sizes, scores, retention, kept):
    assert kept_sentences(steps, sizes, scores, retention) == kept


@given(scores=st.permutations(range(1, 6)), count=st.integers(0, 5))
def test_among_steps_of_one_sentence_the_best_stay_wherever_they_stand(scores, count):
    best = [place for place, score in enumerate(scores) if score > 5 - count]
    assert kept_sentences(range(5), [10] * 5, scores, [count / 5] * 5) == best


def test_the_chain_of_results_is_never_broken(outliner):
    solution = "She has 3 bags. That makes 3 * 4 = 12 pens. Nice.\nHalf of them is 6. We are done.\nThe answer is 6."
    trace = outline(outliner, "3 bags hold 4 pens each. What is half?", solution)
    assert prune(outliner.tokenizer, trace, 0, "sentence").text == (
        "That makes 3 * 4 = 12 pens.\nHalf of them is 6.\nThe answer is 6."
    )
    assert prune(outliner.tokenizer, trace, 0, "word").text == "3 * 4 = 12\nHalf 6.\nThe answer is 6."


@pytest.mark.parametrize(
    "working",
    [
        "Pens = 3 * 4\nPens = 12",
        "Each = 36 pens / 3 bags\n\nEach = 12 pens",
        "\\[ x = \\frac{36}{3} \\]\n\\[ x = 12 \\]",
        "We take 3 x 4. That is 12.",
        "She buys 3 * 4 = 12 pens.\nShe sells 36 / 3 = 12 pens.",
        "She has 3 * 4 = 12 pens.\nShe loses 12 - 4 = 8.\nShe gets 8 + 4 = 12.",
        "She has 36 - 12 = 24 pens.\nHalf is 24 / 2 = 12.\nShe keeps 24 - 12 = 12.",
    ],
)
def test_no_result_loses_its_calculation(outliner, working):
    trace = outline(outliner, "3 bags of 4 pens, and 36 more?", f"Let us see.\n{working}\nThe answer is 12.")
    assert prune(outliner.tokenizer, trace, 0, "sentence").text == f"{working}\nThe answer is 12."


@pytest.mark.parametrize(
    ("before", "after"),
    [("", "Again, 4 * 3 = 12."), ("We need 3 * 4.", ""), ("", "So that is 12 pens.")],
)
def test_a_calculation_is_protected_once(outliner, before, after):
    trace = outline(outliner, "3 bags of 4 pens?", f"{before}\nPens: 3 * 4 = 12.\n{after}\nThe answer is 12.".strip())
    pruned = prune(outliner.tokenizer, trace, 0, "sentence").text
    assert " ".join(pruned.split()) == "Pens: 3 * 4 = 12. The answer is 12."


@pytest.mark.parametrize(
    ("solution", "pruned"),
    [
        ("We multiply. So, she has 3 * 4 = 12.\nSo, it is 12.", "She has 3 * 4 = 12.\nSo, it is 12."),
        ("We multiply.\n\nTherefore we get 3 * 4 = 12.", "We get 3 * 4 = 12."),
        ("We multiply. Now, 3 * 4 = 12.", "3 * 4 = 12."),
        ("We multiply. So x is 3 * 4 = 12.", "x is 3 * 4 = 12."),
        ("We multiply. So, cost = 3 * 4 = 12.", "cost = 3 * 4 = 12."),
        ("We multiply. So, ab is 3 * 4 = 12.", "ab is 3 * 4 = 12."),
        ("We multiply. So, a is 3 * 4 = 12.", "a is 3 * 4 = 12."),
        ("We multiply. So, a total of 3 * 4 = 12.", "A total of 3 * 4 = 12."),
        ("We multiply. Therefore, that is 3 * 4 = 12.", "That is 3 * 4 = 12."),
        ("We multiply. So does Ann: 3 * 4 = 12.", "So does Ann: 3 * 4 = 12."),
        ("<think>\n\n</think>\n\nWe multiply.\n\nSo, it is 12.", "<think>\n\n</think>\n\nIt is 12."),
        ("We multiply. So far she has 3 * 4 = 12.", "So far she has 3 * 4 = 12."),
        ("We multiply. Next week she has 3 * 4 = 12.", "Next week she has 3 * 4 = 12."),
        ("So, she has 3 * 4 = 12. Nice.\nSo, it is 12.", "So, she has 3 * 4 = 12.\nSo, it is 12."),
        ("<think>\nLet me see.\n\nSo, it is 3 * 4 = 12.\n</think>\n\n12", "<think>\nIt is 3 * 4 = 12.\n</think>\n\n12"),
    ],
)
def test_a_reply_does_not_open_with_a_word_that_leans_on_dropped_text(outliner, solution, pruned):
    trace = outline(outliner, "3 bags hold 4 pens each. How many?", solution)
    assert prune(outliner.tokenizer, trace, 0, "sentence").text == pruned
