"""Load models and tokenizers in the form that suits the hardware."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, parse_flag_from_env
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from hab_trainer.errors import InputError
from hab_trainer.method.saved import is_adapter

# Read once, as the first trainer that uses DeepSpeed sets these too.
_LAUNCHED_FOR_DEEPSPEED = parse_flag_from_env("ACCELERATE_USE_DEEPSPEED")
_LAUNCHER_SETTINGS = {name: value for name, value in os.environ.items() if name.startswith("ACCELERATE_DEEPSPEED")}


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 natively. Emulated bf16 is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return False


def best_dtype(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_fast_bf16(device) else torch.float32


def must_use_cpu() -> bool:
    """Whether accelerate has to be told to use the CPU. Launched for DeepSpeed, it would then run without it."""
    return not torch.accelerator.is_available() and not _LAUNCHED_FOR_DEEPSPEED


def processes() -> PartialState:
    """This process's device, and its place among the launched processes."""
    return PartialState(cpu=must_use_cpu())


def as_on_main[T](value: T) -> T:
    """The main process's `value`. A grade can differ where it times out, and all must train the same model."""
    return gather_object([value] if processes().is_main_process else [])[0]


def launch() -> list[Any]:
    """What the launcher decides about training, and a checkpoint depends on."""
    return [processes().num_processes, _LAUNCHED_FOR_DEEPSPEED, _LAUNCHER_SETTINGS]


def load_model(name: str, init_kwargs: Mapping[str, Any] | None = None) -> PreTrainedModel:
    """A causal LM, or an adapter on its base, on this process's device. The dtype is the best unless one is named."""
    state = processes()
    spread = state.device.type == "cuda" and state.num_processes == 1
    defaults = {"dtype": best_dtype(state.device), "device_map": "auto" if spread else {"": state.device}}
    loader = AutoPeftModelForCausalLM if is_adapter(Path(name)) else AutoModelForCausalLM
    return loader.from_pretrained(name, **{**defaults, **(init_kwargs or {})}).eval()


def keep_differentiable(model: torch.nn.Module) -> None:
    """In evaluation bitsandbytes would repack 4-bit weights for good, for a CPU kernel that passes no gradient."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            vars(module)["support_avx512bf16_for_cpu"] = False


def load_tokenizer(name: str, init_kwargs: Mapping[str, Any] | None = None) -> PreTrainedTokenizerBase:
    """The tokenizer of a chat model."""
    shared = {
        key: value for key, value in (init_kwargs or {}).items() if key in ("revision", "token", "trust_remote_code")
    }
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, **shared)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the model {name!r}. Give a Hub name or a folder. {error}") from error
    require_chat_template(tokenizer)
    return tokenizer


def require_chat_template(tokenizer: PreTrainedTokenizerBase) -> None:
    if not tokenizer.chat_template:
        raise InputError(
            f"The model {tokenizer.name_or_path!r} has no chat template, so it cannot be asked a question. "
            "Use its instruction-tuned version, or save its tokenizer with a `chat_template`."
        )
