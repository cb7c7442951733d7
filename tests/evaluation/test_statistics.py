import numpy as np
import pytest

from hab_trainer.evaluation.results import Facts, summarise
from hab_trainer.evaluation.statistics import accuracy_change, payback, token_ratio, verdict


def paired(gained, lost, same):
    return [1] * gained + [0] * lost + [1] * same, [0] * gained + [1] * lost + [1] * same


def test_the_interval_is_bonett_and_prices():
    # With a gain and a loss added: 13 and 9 of 102, so 4/102 +- 1.96 * sqrt((22/102 - (4/102)^2) / 102).
    assert accuracy_change(*paired(12, 8, 80)) == pytest.approx((0.04, -0.0506, 0.1290), abs=1e-4)


@pytest.mark.parametrize(("problems", "gain", "loss"), [(30, 0.05, 0.1), (300, 0.15, 0.15), (100, 0.0, 0.03)])
def test_the_accuracy_interval_covers_the_truth(problems, gain, loss):
    draws = np.random.default_rng(0).multinomial(problems, [gain, loss, 1 - gain - loss], 1000)
    intervals = [accuracy_change(*paired(*draw)) for draw in draws]
    assert np.mean([low <= gain - loss <= high for _, low, high in intervals]) >= 0.935


def test_the_token_interval_is_paired():
    theirs = np.random.default_rng(0).lognormal(5, 1, 200)
    assert token_ratio(theirs / 2, theirs) == pytest.approx((0.5, 0.5, 0.5))
    _, low, high = token_ratio(theirs[::-1] / 2, theirs)
    assert (low < 0.45, high > 0.55) == (True, True)


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ((30, 5, 65), "Accuracy rose, by 25.0 points"),
        ((5, 30, 65), "Accuracy fell, by 25.0 points"),
        ((10, 10, 980), "No loss of accuracy"),
        ((0, 0, 10), "may have fallen"),
        ((73, 74, 353), "about 1,400 problems to rule out a fall of 3 points"),
        ((10, 15, 75), "about 400 problems to show that it fell"),
    ],
)
def test_the_verdict(counts, words):
    said = verdict(accuracy_change(*paired(*counts)), token_ratio([1, 2], [4, 8]), sum(counts))
    assert said.startswith("It uses 75% fewer tokens. ")
    assert words in said


def test_training_pays_back_only_if_tokens_are_saved():
    assert [payback(1000, 30), payback(1000, -1), payback(None, 30)] == [34, None, None]


def test_the_figures_of_a_small_evaluation():
    def answer(method, depth, tokens, correct):
        counts = {"num_tokens": tokens, "thinking_tokens": tokens - 2, "answer_tokens": 2, "seconds": tokens / 10}
        return {"method": method, "depth": depth, "correct": correct, "finished": tokens < 100, **counts}

    answers = [answer("bare", None, 100, False), answer("bare", None, 60, True)]
    answers += [answer("hab", "long", 30, True), answer("hab", "short", 10, True)]
    bare, hab = summarise(answers, Facts(training_tokens=600))
    assert (bare["accuracy"], bare["mean_tokens"], bare["p95_tokens"], bare["cut_off"]) == (0.5, 80, 98, 0.5)
    assert (hab["mean_thinking_tokens"], hab["p95_answer_tokens"], hab["mean_seconds"]) == (18, 2, 2)
    assert (hab["accuracy_change"], hab["token_ratio"], hab["payback_requests"]) == (0.5, 0.25, 10)
    assert {depth: own["mean_tokens"] for depth, own in bare["by_depth"].items()} == {"short": 60, "long": 100}
    assert hab["by_depth"]["long"]["accuracy_change"] == 1
    worse = [answer("bare", None, 60, True), answer("hab", "short", 10, False)] * 20
    assert summarise(worse, Facts(training_tokens=600))[1]["payback_requests"] is None
