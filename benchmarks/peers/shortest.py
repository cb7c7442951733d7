"""Shortest-correct SFT (Munkhbat et al., 2025): stock `SFTTrainer` on Stage 2's own samples, whole."""

from collections.abc import Sequence

from benchmarks.peers.training import train_peer
from hab_trainer.data.datasets import prepare_budget_dataset
from hab_trainer.evaluation.bench import Bench, Reply
from hab_trainer.run.job import Job
from hab_trainer.storage import read_jsonl
from hab_trainer.text.prompts import build_prompt


def shortest_correct(job: Job, bench: Bench, questions: Sequence[str]) -> list[Reply]:
    portfolio = read_jsonl(job.folder.work / "portfolio.jsonl")
    traces = prepare_budget_dataset([row | {"trimmed": None} for row in portfolio])
    model = train_peer("shortest", job, bench, [(row["prompt"], row["completion"][0]["content"]) for row in traces])
    return bench.ask(list(map(build_prompt, questions)), model)
