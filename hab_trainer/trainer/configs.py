"""The settings of both trainers."""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, Self, get_args, get_origin

import torch
from transformers import TrainingArguments
from trl import SFTConfig

from hab_trainer.errors import InputError
from hab_trainer.method.loading import has_fast_bf16, must_use_cpu
from hab_trainer.method.pruning import PruningUnit
from hab_trainer.text.depth import DepthScheme
from hab_trainer.text.effort import check_effort


def setting(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class HABConfig(SFTConfig):
    """`SFTConfig`, with a device and a precision that follow the hardware."""

    max_length: int | None = setting(None, "Longer rows are left out and counted. No row is ever truncated.")
    max_dropped_share: float = setting(0.1, "Stop if more than this share of a dataset's rows cannot be used.")

    def __post_init__(self) -> None:
        self.use_cpu: bool = self.use_cpu or must_use_cpu()
        if self.bf16 is None:
            device = torch.device("cpu") if self.use_cpu else torch.accelerator.current_accelerator(True)
            self.bf16: bool | None = not self.fp16 and device is not None and has_fast_bf16(device)
        self.validate()
        super().__post_init__()
        if self.deepspeed and self.use_cpu:
            import deepspeed

            # On a CPU nothing else tells DeepSpeed of the other ranks before ZeRO-3 loads the model.
            deepspeed.init_distributed("gloo")

    def validate(self) -> None:
        for choice in fields(self):
            if get_origin(choice.type) is Literal and getattr(self, choice.name) not in get_args(choice.type):
                self.refuse(choice.name, f"one of {', '.join(get_args(choice.type))}")
        if not 0 <= self.max_dropped_share <= 1:
            self.refuse("max_dropped_share", "between 0 and 1")
        counts = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")
        for name in (*counts, *(("num_train_epochs",) if self.max_steps <= 0 else ())):
            if not getattr(self, name) > 0:
                self.refuse(name, "above 0")
        for name in ("learning_rate", "weight_decay"):
            if not getattr(self, name) >= 0:
                self.refuse(name, "0 or more")

    def refuse(self, name: str, wanted: str) -> None:
        raise InputError(f"`{name}` must be {wanted}, got {getattr(self, name)!r}.")

    @classmethod
    def adopt(cls, args: TrainingArguments) -> Self:
        """A copy of `args` as this class, with the defaults for whatever it lacks."""
        # Running __post_init__ again would reset the process group and DeepSpeed's global config.
        adopted: Any = object.__new__(type(args) if isinstance(args, cls) else cls)
        defaults = {own.name: own.default for own in fields(cls) if own.default is not MISSING}
        vars(adopted).update(defaults | {"pad_to_multiple_of": None} | vars(args))
        return adopted

    def __getstate__(self) -> dict[str, Any]:
        """Trainer saves its arguments in every checkpoint, and uploads them."""
        loading = {name: value for name, value in (self.model_init_kwargs or {}).items() if name != "token"}
        return {**vars(self), "hub_token": None, "model_init_kwargs": loading or None}


@dataclass
class RouterConfig(HABConfig):
    """Settings of `RouterTrainer`. All of `SFTConfig`'s apply too."""

    depth_scheme: str | None = setting(
        None,
        'The step ranges of the depths: "gsm8k", "math" or thresholds such as "2,4". By default the dataset\'s '
        '`depth_scheme` column, else "math".',
    )
    balance_classes: bool = setting(True, "Weight the loss so that each depth counts equally (Eq. 1).")

    def validate(self) -> None:
        super().validate()
        if self.depth_scheme is not None:
            self.depth_scheme = str(DepthScheme.parse(self.depth_scheme))


@dataclass
class BudgetConfig(HABConfig):
    """Settings of `BudgetTrainer`. All of `SFTConfig`'s apply too. Equation numbers are the paper's."""

    router: str | None = setting(None, "Folder or Hub name of a trained router, to be saved with the result.")
    start_from_router: bool = setting(False, "Start from a copy of the router's weights, as the paper does.")
    instruction_share: float = setting(
        0.5, "With a router, the share of rows that get their depth's instruction. The rest teach the bare question."
    )
    effort: str | None = setting(
        None, 'Train an effort dial, and the bare question at this effort: "low", "medium" or "high".'
    )
    target_retention: float | None = setting(0.5, "The share of reply tokens to keep. None leaves it to the loss.")
    pruning_unit: PruningUnit = setting(
        "sentence", 'What stays or goes whole. "word" also thins protected sentences; "token" protects nothing.'
    )
    prune_reply: bool = setting(False, "Prune the reply after a think block too. By default it stays whole.")
    token_scores: Literal["fisher", "random"] = setting("fisher", 'What ranks the text. "random" is an ablation.')
    allocation: Literal["learned", "uniform"] = setting(
        "learned", 'Whether harder steps keep more. "uniform" is an ablation.'
    )
    fixed_efficiency_weight: float | None = setting(None, "An ablation: this weight in place of Eq. 8's.")
    fisher_refresh: Literal["once", "step"] = setting("once", "Score each trace before training, or in every step.")
    ranking_weight: float = setting(1.0, "The weight of the ranking loss, lambda 1.")
    pareto_weight: float = setting(1.0, "The weight of the Pareto loss, lambda 2.")
    margin: float = setting(0.5, "How far a harder step's difficulty should exceed an easier one's (Eq. 4).")
    pair_epsilon: float = setting(1.0, "Smooths the pair weights (Eq. 3). Near 0, the closest tie takes them all.")
    quality_targets: Literal["kept", "original"] = setting("kept", "Which tokens the quality loss predicts (Eq. 6).")
    quality_reduction: Literal["mean", "sum"] = setting("mean", "How the quality loss joins an example's tokens.")
    probe_delta: float = setting(0.05, "How much harder the slope's probe prunes (Eq. 7).")
    slope_estimate: Literal["shared", "literal"] = setting(
        "shared",
        "Compare shared targets for the retention really lost and bound the slope, or follow Eq. 7 as printed.",
    )
    slope_sharpness: float = setting(1.0, "How strongly the slope lowers the efficiency weight, k in Eq. 8.")
    efficiency_bias: float = setting(0.0, "b' in Eq. 8, before `target_retention` steers it.")
    straight_through: bool = setting(True, "Give the allocator the slope as the gradient of the quality loss.")
    budgeter_learning_rate: float | None = setting(1e-2, "For the head and the allocator. None is `learning_rate`.")

    def validate(self) -> None:
        super().validate()
        check_effort(self.effort)
        if self.router is not None:
            self.router = str(self.router)
        if self.target_retention is not None and not 0 < self.target_retention <= 1:
            self.refuse("target_retention", "above 0 and at most 1")
        for name in ("instruction_share", "fixed_efficiency_weight"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                self.refuse(name, "between 0 and 1")
        for name in ("pair_epsilon", "probe_delta"):
            if not getattr(self, name) > 0:
                self.refuse(name, "above 0")
        for name in ("ranking_weight", "pareto_weight", "margin", "slope_sharpness", "budgeter_learning_rate"):
            if not (getattr(self, name) or 0) >= 0:
                self.refuse(name, "0 or more")
