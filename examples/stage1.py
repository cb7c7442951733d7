"""Stage 1: train the router.

accelerate launch examples/stage1.py
accelerate launch examples/stage1.py --config examples/recipes/qwen2.5-7b-stage1.yaml
"""

from dataclasses import dataclass, field

from datasets import Dataset
from script_setup import model_options, parse
from word_problems import word_problems

from hab_trainer import RouterConfig, RouterTrainer, prepare_router_dataset


@dataclass
class Data:
    dataset: str | None = field(default=None, metadata={"help": "depths.jsonl from `hab prepare`, or made-up rows."})


def main() -> None:
    data, args, model = parse(Data, RouterConfig, output_dir="out/router")
    depths = Dataset.from_json(data.dataset) if data.dataset else prepare_router_dataset(word_problems(64))
    split = depths.train_test_split(test_size=0.1, seed=args.seed)
    trainer = RouterTrainer(**model_options(model, args), train_dataset=split["train"], eval_dataset=split["test"])
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_model()


if __name__ == "__main__":
    main()
