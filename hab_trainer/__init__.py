"""Train a language model to reason in fewer tokens with the Hierarchical Adaptive Budgeter."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hab_trainer.data.datasets import prepare_budget_dataset as prepare_budget_dataset
    from hab_trainer.data.datasets import prepare_router_dataset as prepare_router_dataset
    from hab_trainer.data.portfolio import sample_portfolio as sample_portfolio
    from hab_trainer.errors import InputError as InputError
    from hab_trainer.evaluation.runner import evaluate as evaluate
    from hab_trainer.pipeline import HABPipeline as HABPipeline
    from hab_trainer.pipeline import Solution as Solution
    from hab_trainer.text.depth import DepthScheme as DepthScheme
    from hab_trainer.text.grading import is_correct as is_correct
    from hab_trainer.trainer.budget import BudgetTrainer as BudgetTrainer
    from hab_trainer.trainer.configs import BudgetConfig as BudgetConfig
    from hab_trainer.trainer.configs import RouterConfig as RouterConfig
    from hab_trainer.trainer.router import RouterTrainer as RouterTrainer

__version__ = "0.1.0"

# Exports load on first use, so that importing the package does not import torch.
_MODULES = {
    "BudgetConfig": "trainer.configs",
    "BudgetTrainer": "trainer.budget",
    "DepthScheme": "text.depth",
    "HABPipeline": "pipeline",
    "InputError": "errors",
    "RouterConfig": "trainer.configs",
    "RouterTrainer": "trainer.router",
    "Solution": "pipeline",
    "evaluate": "evaluation.runner",
    "is_correct": "text.grading",
    "prepare_budget_dataset": "data.datasets",
    "prepare_router_dataset": "data.datasets",
    "sample_portfolio": "data.portfolio",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
