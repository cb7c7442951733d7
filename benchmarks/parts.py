"""The difficulty head and the retention of a finished run, on traces that it never saw.

They are the base model's correct answers to the run's test problems.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset

from hab_trainer import BudgetConfig, BudgetTrainer, prepare_budget_dataset
from hab_trainer.method.loading import load_model
from hab_trainer.method.losses import ranking_hits
from hab_trainer.method.saved import SavedConfig
from hab_trainer.method.trace import Trace
from hab_trainer.storage import read_json, read_jsonl
from hab_trainer.text.cleaning import clean_trace


def held_out_traces(answers: Path) -> Dataset:
    bare = [row for row in read_jsonl(answers) if row["method"] == "bare" and row["finished"]]
    return prepare_budget_dataset([{**row, "completion": clean_trace(row["text"]), "num_steps": 0} for row in bare])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="The output folder of `hab run`.")
    parser.add_argument("--pruning_unit", default="sentence", help="As in the run.")
    args = parser.parse_args()
    saved, target = SavedConfig.load(args.run), read_json(args.run / "controller.json")["target"]
    assert saved is not None
    with TemporaryDirectory() as scratch:
        config = BudgetConfig(scratch, target_retention=target, pruning_unit=args.pruning_unit)
        traces = held_out_traces(args.run / "data/answers.jsonl")
        trainer = BudgetTrainer(load_model(saved.base_model), config, train_dataset=traces)
    trainer.load_parts(args.run)
    trainer.before_training()

    batch = trainer.scored(list(map(Trace.from_row, trainer.train_dataset)))
    difficulty = trainer.budgeter.head(batch.states, batch.mask)
    positions = torch.arange(batch.mask.shape[1]).expand_as(batch.mask).to(batch.lengths)
    results: dict[str, float] = {"traces": len(traces)}
    for name, guess in {"head": difficulty, "length": batch.lengths, "position": positions}.items():
        hits, pairs = (float(count.sum()) for count in ranking_hits(guess, batch.perplexity, batch.mask))
        # Length and position are each taken in whichever direction suits them better.
        results |= {"pairs": pairs, f"ordered_by_{name}": (hits if name == "head" else max(hits, pairs - hits)) / pairs}
    pruned = trainer.pruner(batch, trainer.controller.correct(trainer.budgeter.allocator(difficulty)))
    for name, tokens in {"retention": batch.count(pruned.keep), "protected": trainer.pruner.protected(batch)}.items():
        results[name] = float(tokens.sum() / batch.lengths.sum())
    print(json.dumps({**results, "target": target}))


if __name__ == "__main__":
    main()
