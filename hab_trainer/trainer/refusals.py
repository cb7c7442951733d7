"""What `SFTTrainer` can do and HAB's trainers cannot. Each is refused by name, before a model loads."""

from typing import Any

import transformers
from accelerate.utils import parse_flag_from_env
from peft import PeftConfig
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from hab_trainer.errors import InputError
from hab_trainer.trainer.configs import HABConfig

_PADDING_COLLATORS = (
    DataCollatorForLanguageModeling,
    transformers.DataCollatorForLanguageModeling,
    transformers.DataCollatorForSeq2Seq,
    transformers.DataCollatorWithPadding,
)


def refuse_unsupported(
    args: HABConfig, data_collator: Any, compute_loss_func: Any, peft_configs: list[PeftConfig]
) -> None:
    whole_rows = "each row is scored and weighted on its own. `padding_free=True` saves the padding too"
    only_pads = type(data_collator) in _PADDING_COLLATORS and not getattr(data_collator, "mlm", False)
    parallelism = args.parallelism_config
    reasons = {
        "packing": (args.packing, whole_rows),
        "eval_packing": (args.eval_packing, whole_rows),
        "completion_only_loss": (args.completion_only_loss is False, "prompts are never trained on"),
        "truncation_mode": (args.truncation_mode != "keep_start", "rows over `max_length` are left out, never cut"),
        "ddp_find_unused_parameters": (args.ddp_find_unused_parameters, "DDP would take the allocator for unused"),
        "fsdp": (
            args.fsdp or parse_flag_from_env("ACCELERATE_USE_FSDP"),
            "FSDP allows no gradient pass for Fisher scores. DeepSpeed ZeRO does",
        ),
        "parallelism_config": (
            parallelism and (parallelism.cp_enabled or parallelism.sp_enabled or parallelism.tp_enabled),
            "a trace is scored and pruned whole, on one process",
        ),
        "data_collator": (data_collator is not None and not only_pads, "batches are built after pruning"),
        "compute_loss_func": (compute_loss_func, "the loss is the method. To change it, override `compute_loss`"),
        "peft_config": (
            any(config.is_prompt_learning for config in peft_configs),
            "virtual tokens would shift every step. Use LoRA",
        ),
    }
    for name, (is_set, reason) in reasons.items():
        if is_set:
            raise InputError(f"This `{name}` cannot be used with HAB: {reason}.")
