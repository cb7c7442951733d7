"""The settings of a whole run."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from peft import PeftConfig
from trl import ModelConfig, get_peft_config, get_quantization_config

from hab_trainer.data.portfolio import SamplingConfig
from hab_trainer.errors import InputError
from hab_trainer.method.loading import best_dtype, processes
from hab_trainer.text.depth import DepthScheme
from hab_trainer.text.effort import EFFORTS
from hab_trainer.trainer.configs import RouterConfig, setting

# Where a run departs from the defaults of `BudgetConfig` and of TRL's `ModelConfig`.
TRAINING_DEFAULTS: dict[str, Any] = {
    "learning_rate": 3e-4,
    "num_train_epochs": 2.0,
    "warmup_steps": 0.05,
    # Length says much about a problem's depth, so batches of like length would each pull the model one way.
    "train_sampling_strategy": "random",
    "save_steps": 100,
    "save_total_limit": 2,
}
MODEL_DEFAULTS: dict[str, Any] = {
    "use_peft": True,
    "lora_dropout": 0.0,
    "lora_target_modules": ["all-linear"],
    "dtype": None,
}
HUB_FIELDS = ("push_to_hub", "hub_model_id", "hub_private_repo", "hub_token", "hub_revision")
# The run decides these itself.
OWNED_FIELDS = (
    "router",
    "model_name_or_path",
    "model_init_kwargs",
    "resume_from_checkpoint",
    "save_only_model",
    "eval_strategy",
    "eval_on_start",
    "do_eval",
    "load_best_model_at_end",
    "hub_strategy",
    "hub_always_push",
)


@dataclass(kw_only=True)
class RunConfig(SamplingConfig):
    model: str = field(metadata={"help": "An instruction-tuned model: a Hub name or a folder."})
    dataset: str = field(metadata={"help": "Problems with known answers: a file or a Hub name."})
    output_dir: str = field(metadata={"help": "A new or empty folder, or that of this run, to go on with it."})
    eval_dataset: str | None = setting(None, "Problems to test on. By default a fifth of --dataset is held out.")
    question_column: str | None = setting(None, "Needed only if the column has an unusual name.")
    answer_column: str | None = setting(None, "Needed only if the column has an unusual name.")
    max_train_problems: int | None = setting(None, "Train on the first so many problems.")
    max_eval_problems: int | None = setting(None, "Test on the first so many problems.")
    max_validation_problems: int = setting(300, "The effort is chosen on a fifth of the problems, but at most so many.")
    max_accuracy_loss: float = setting(
        0.01, "The fall in validation accuracy that an effort may have: 0.01 is a point."
    )
    keep_router: bool = setting(False, "Ask the router by default even if it does not help on validation problems.")
    difficulty_samples: int = setting(3, "Samples of each test problem, for figures by difficulty. 0 leaves them out.")
    teacher: str | None = setting(None, "A stronger model whose samples give the depth labels.")
    teacher_server: str | None = setting(None, "The URL of a server that holds --teacher. Key: HAB_TEACHER_API_KEY.")
    teacher_max_new_tokens: int | None = setting(None, "The teacher's token cap, if it thinks for longer.")
    server: str | None = setting(None, "The URL of a server to sample --model from. Key: HAB_API_KEY.")
    served_model: str | None = setting(None, "The model's name on --server, if that is not --model.")
    server_concurrency: int = setting(32, "Calls to a server at once.")
    server_timeout: float = setting(600.0, "Seconds to wait for a server's reply before asking again.")
    grader: str | None = setting(None, 'A function of your own that grades solutions, as "file.py:function".')
    methods: list[str] | None = setting(None, "What to test, as in `hab evaluate`. By default bare cot hab.")
    baseline: str | None = setting(None, "The method to compare with. By default bare, or else the first.")
    depth_labels: Literal["samples", "solutions"] = setting(
        "samples", "Count steps in samples, or in worked solutions."
    )
    depth_scheme: str = setting("balanced", '"balanced", "gsm8k", "math", or thresholds such as "2,4".')
    router_learning_rate: float = setting(3e-4, "--learning_rate is for Stage 2.")
    router_num_train_epochs: float = setting(3.0, "--num_train_epochs is for Stage 2.")

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = (
            "max_train_problems",
            "max_eval_problems",
            "max_validation_problems",
            "teacher_max_new_tokens",
            "server_concurrency",
            "server_timeout",
        )
        for name in (*limits, "router_learning_rate", "router_num_train_epochs"):
            if getattr(self, name) is not None and getattr(self, name) <= 0:
                raise InputError(f"`{name}` must be above 0, got {getattr(self, name)}.")
        if not 0 <= self.max_accuracy_loss < 1:
            raise InputError(f"`max_accuracy_loss` is a share, such as 0.01 for a point. Got {self.max_accuracy_loss}.")
        if self.difficulty_samples < 0:
            raise InputError(f"`difficulty_samples` cannot be negative, got {self.difficulty_samples}.")
        for name, needed in {"teacher_server": "teacher", "served_model": "server"}.items():
            if getattr(self, name) and not getattr(self, needed):
                raise InputError(f"`{name}` needs `{needed}`.")
        if self.teacher and self.depth_labels == "solutions":
            raise InputError("`teacher` and `depth_labels=solutions` both give the depth labels. Choose one.")
        # Balanced thresholds are known only after sampling.
        self.asked_scheme = DepthScheme.parse("math" if self.depth_scheme == "balanced" else self.depth_scheme)


@dataclass
class Settings:
    """`training` holds the fields of `BudgetConfig` that the user set. Those that `RouterConfig` has reach it too."""

    run: RunConfig
    model: ModelConfig = field(default_factory=lambda: ModelConfig(**MODEL_DEFAULTS))
    training: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (effort := self.training.get("effort")) not in (None, "auto", *EFFORTS):
            raise InputError(f"`effort` must be one of auto, {', '.join(EFFORTS)} or none, got {effort!r}.")

    @property
    def chooses_effort(self) -> bool:
        return self.training.get("effort", "auto") == "auto"

    @property
    def has_dial(self) -> bool:
        return self.chooses_effort or bool(self.training["effort"])

    def budget_fields(self) -> dict[str, Any]:
        """Where the run chooses the effort, its first try."""
        chosen = {name: value for name, value in self.training.items() if name not in HUB_FIELDS}
        effort = chosen.pop("effort", None)
        dial = {"effort": "low" if self.chooses_effort else effort} if self.has_dial else {}
        return {**TRAINING_DEFAULTS, "seed": self.run.seed, **dial, **chosen}

    def router_fields(self) -> dict[str, Any]:
        known = {own.name for own in fields(RouterConfig)}
        shared = {name: value for name, value in self.budget_fields().items() if name in known}
        own = {"learning_rate": self.run.router_learning_rate, "num_train_epochs": self.run.router_num_train_epochs}
        return shared | own

    def peft_config(self) -> PeftConfig | None:
        config = get_peft_config(self.model)
        if config:
            config.revision = self.model.model_revision
        return config

    def model_kwargs(self) -> dict[str, Any]:
        """For `from_pretrained`: only what the user set."""
        quantization = get_quantization_config(self.model)
        if self.model.load_in_4bit and self.model.dtype in (None, "auto"):
            quantization.bnb_4bit_compute_dtype = best_dtype(processes().device)
        kwargs = {
            "dtype": self.model.dtype,
            "revision": self.model.model_revision,
            "attn_implementation": self.model.attn_implementation,
            "trust_remote_code": self.training.get("trust_remote_code"),
            "quantization_config": quantization,
        }
        return {name: value for name, value in kwargs.items() if value is not None}
