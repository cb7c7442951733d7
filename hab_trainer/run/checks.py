"""Find now what would otherwise stop a run after all its sampling. No weights are loaded."""

from pathlib import Path

import torch
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerBase
from transformers.integrations import get_reporting_integration_callbacks
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from hab_trainer.errors import InputError
from hab_trainer.method.loading import load_tokenizer
from hab_trainer.method.routing import depth_token_ids
from hab_trainer.method.saved import is_adapter
from hab_trainer.run.config import Settings
from hab_trainer.trainer.configs import BudgetConfig, RouterConfig
from hab_trainer.trainer.refusals import refuse_unsupported


def check_ahead(settings: Settings, model: str) -> PreTrainedTokenizerBase:
    """Returns the model's tokenizer."""
    kwargs, peft_config = settings.model_kwargs(), settings.peft_config()
    if is_adapter(Path(model)):
        raise InputError(f"{model} is an adapter. Give its base model, or merge it first with `hab export`.")
    if "quantization_config" in kwargs and not peft_config:
        raise InputError("A quantized model can be trained only through an adapter. Leave --use_peft on.")
    try:
        RouterConfig(**settings.router_fields())
        args = BudgetConfig(**settings.budget_fields())
        unset_hf_deepspeed_config()
        refuse_unsupported(args, None, None, [])
        # Each fails here if its library is missing.
        for callback in get_reporting_integration_callbacks(args.report_to):
            callback()
        tokenizer = load_tokenizer(model, kwargs)
        depth_token_ids(tokenizer)
        if settings.run.teacher and not settings.run.teacher_server:
            load_tokenizer(settings.run.teacher)
        if peft_config:
            trusted = args.trust_remote_code
            config = AutoConfig.from_pretrained(model, revision=kwargs.get("revision"), trust_remote_code=trusted)
            with torch.device("meta"):
                get_peft_model(AutoModelForCausalLM.from_config(config, trust_remote_code=trusted), peft_config)
    except (ValueError, RuntimeError, ImportError) as error:
        raise InputError(str(error)) from error
    return tokenizer
