"""The flags that both stages' scripts share. With none given, they train a small model briefly."""

from typing import Any

from trl import ModelConfig, SFTConfig, TrlParser, get_peft_config, get_quantization_config


def parse(data_class: type, config_class: type, output_dir: str) -> tuple[Any, Any, ModelConfig]:
    parser = TrlParser((data_class, config_class, ModelConfig))
    parser.set_defaults_with_config(
        model_name_or_path="HuggingFaceTB/SmolLM2-135M-Instruct",
        output_dir=output_dir,
        use_peft=True,
        dtype=None,
        learning_rate=5e-4,
        num_train_epochs=1,
    )
    return parser.parse_args_and_config()


def model_options(model: ModelConfig, args: SFTConfig) -> dict[str, Any]:
    """A trainer's arguments, except for the datasets."""
    chosen = {"dtype": model.dtype, "revision": model.model_revision, "attn_implementation": model.attn_implementation}
    args.model_init_kwargs = {name: value for name, value in chosen.items() if value} | (args.model_init_kwargs or {})
    return {
        "model": model.model_name_or_path,
        "args": args,
        "peft_config": get_peft_config(model),
        "quantization_config": get_quantization_config(model),
    }
