"""Train a language model to reason in fewer tokens with the Hierarchical Adaptive Budgeter."""

# These load on first use, so that importing the package does not import torch.
__lazy_modules__ = [
    "hab_trainer.data.datasets",
    "hab_trainer.data.portfolio",
    "hab_trainer.evaluation.runner",
    "hab_trainer.evaluation.saving",
    "hab_trainer.pipeline",
    "hab_trainer.text.depth",
    "hab_trainer.text.grading",
    "hab_trainer.trainer.budget",
    "hab_trainer.trainer.configs",
    "hab_trainer.trainer.router",
]

from hab_trainer.data.datasets import prepare_budget_dataset, prepare_router_dataset
from hab_trainer.data.portfolio import sample_portfolio
from hab_trainer.errors import InputError
from hab_trainer.evaluation.runner import evaluate
from hab_trainer.evaluation.saving import regrade
from hab_trainer.pipeline import HABPipeline, Solution
from hab_trainer.text.depth import DepthScheme
from hab_trainer.text.grading import is_correct
from hab_trainer.trainer.budget import BudgetTrainer
from hab_trainer.trainer.configs import BudgetConfig, RouterConfig
from hab_trainer.trainer.router import RouterTrainer

__version__ = "0.8.0"
__all__ = [
    "BudgetConfig",
    "BudgetTrainer",
    "DepthScheme",
    "HABPipeline",
    "InputError",
    "RouterConfig",
    "RouterTrainer",
    "Solution",
    "evaluate",
    "is_correct",
    "prepare_budget_dataset",
    "prepare_router_dataset",
    "regrade",
    "sample_portfolio",
]
