"""Stage 2: train the model on its pruned solutions.

accelerate launch examples/stage2.py
accelerate launch examples/stage2.py --config examples/recipes/qwen2.5-7b-stage2.yaml
"""

from dataclasses import dataclass, field

from datasets import Dataset
from script_setup import model_options, parse
from word_problems import word_problems

from hab_trainer import BudgetConfig, BudgetTrainer


@dataclass
class Data:
    dataset: str | None = field(default=None, metadata={"help": "traces.jsonl from `hab prepare`, or made-up rows."})


def made_up_traces() -> Dataset:
    chats = [
        [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["solution"]}]
        for row in word_problems(64)
    ]
    return Dataset.from_dict({"messages": chats})


def main() -> None:
    data, args, model = parse(Data, BudgetConfig, output_dir="out/hab")
    traces = Dataset.from_json(data.dataset) if data.dataset else made_up_traces()
    split = traces.train_test_split(test_size=0.1, seed=args.seed)
    trainer = BudgetTrainer(**model_options(model, args), train_dataset=split["train"], eval_dataset=split["test"])
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_model()


if __name__ == "__main__":
    main()
