import math

import pytest
import torch
from torch import tensor

from hab_trainer.method import losses
from hab_trainer.method.routing import confusion_metrics


def test_ranking_loss_by_hand():
    # The pairs (1, 0), (2, 0) and (2, 1) differ in perplexity by 1, 3 and 2. The fourth step is padding.
    weights = tensor([1 / 2, 1 / 4, 1 / 3]).softmax(0)
    difficulty, perplexity = tensor([[0.0, 1.0, 0.2, 9.0]]), tensor([[1.0, 2.0, 4.0, 0.0]])
    mask = tensor([[True, True, True, False]])
    loss = losses.ranking_loss(difficulty, perplexity, mask, margin=0.5, epsilon=1.0)
    assert loss.item() == pytest.approx((weights @ tensor([0.0, 0.3, 1.3])).item())
    assert [count.item() for count in losses.ranking_hits(difficulty, perplexity, mask)] == [2, 3]


def test_one_step_has_no_ranking_loss_and_a_finite_gradient():
    difficulty = tensor([[0.3]], requires_grad=True)
    loss = losses.ranking_loss(difficulty, tensor([[2.0]]), tensor([[True]]), 0.5, 1e-6)
    assert (loss.item(), torch.autograd.grad(loss, difficulty)[0].item()) == (0, 0)


def test_slope_and_weight_by_hand():
    slope = losses.pareto_slope(tensor([1.0, 1.0]), tensor([1.2, 1.0]), tensor([0.1, 0.0]))
    assert slope.tolist() == pytest.approx([2, 0])
    assert losses.efficiency_weight(slope, sharpness=0.5, bias=1).tolist() == pytest.approx(
        [0.5, 1 / (1 + math.exp(-1))]
    )


def test_class_weights_balance_the_classes_that_occur():
    assert losses.balancing_weights(tensor([6, 2, 0])).tolist() == pytest.approx([2 / 3, 2, 1])


def test_router_metrics_by_hand():
    metrics = confusion_metrics(tensor([[3.0, 1, 0], [0, 2, 0], [0, 2, 0]]))
    assert metrics == pytest.approx(
        {
            "accuracy": 5 / 8,
            "majority_accuracy": 0.5,
            "macro_f1": (6 / 7 + 4 / 7) / 3,
            "predicted_short": 3 / 8,
            "predicted_medium": 5 / 8,
            "predicted_long": 0,
        }
    )
