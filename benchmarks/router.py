"""The router on depths counted in worked solutions, which are free of the noise of sampled ones."""

import argparse
import json
from tempfile import TemporaryDirectory
from typing import Any

from trl import ModelConfig, get_peft_config

from hab_trainer import RouterConfig, RouterTrainer, prepare_router_dataset
from hab_trainer.run.config import MODEL_DEFAULTS, TRAINING_DEFAULTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dataset", required=True, help="Problems with worked solutions.")
    args = parser.parse_args()
    split = prepare_router_dataset(args.dataset).train_test_split(train_size=800, test_size=400, seed=42)
    with TemporaryDirectory() as scratch:
        quick: dict[str, Any] = {"num_train_epochs": 1, "activation_checkpointing": False}
        config = RouterConfig(scratch, **TRAINING_DEFAULTS | quick)
        lora = get_peft_config(ModelConfig(**MODEL_DEFAULTS))
        trainer = RouterTrainer(args.model, config, train_dataset=split["train"], peft_config=lora)
        trainer.train()
        print(json.dumps({"depth_scheme": str(trainer.scheme), **trainer.evaluate(split["test"])}))


if __name__ == "__main__":
    main()
