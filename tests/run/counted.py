"""`hab`, which then prints how much of the work this rank did."""

import json
import os
import sys

from hab_trainer import BudgetTrainer
from hab_trainer.cli.main import main
from hab_trainer.method.cohort import Cohort

counts = {"rank": int(os.environ["RANK"]), "rows": 0, "scored": 0}
read, score = Cohort._read, BudgetTrainer._score


def counted_read(cohort, prompts, repeats):
    is_cache_measured = prompts == [[0]]
    counts["rows"] += 0 if is_cache_measured else sum(repeats)
    read(cohort, prompts, repeats)


def counted_score(trainer, traces):
    counts.update(world_size=trainer.accelerator.num_processes, wrapper=type(trainer.model_wrapped).__name__)
    counts["scored"] += len(traces)
    return score(trainer, traces)


Cohort._read, BudgetTrainer._score = counted_read, counted_score
status = main(sys.argv[1:])
os.write(1, f"{json.dumps(counts)}\n".encode())
sys.exit(status)
