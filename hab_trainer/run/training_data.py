"""Sample a run's problems, and make the rows of both stages from the samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from datasets import Dataset

from hab_trainer.data.datasets import longest_solutions, prepare_budget_dataset, prepare_router_dataset
from hab_trainer.data.problems import Problem
from hab_trainer.method.loading import processes
from hab_trainer.run.config import RunConfig
from hab_trainer.run.folder import RunFolder
from hab_trainer.run.sampling import Source
from hab_trainer.storage import write_jsonl
from hab_trainer.text.graders import Grader


class TrainingData(NamedTuple):
    depths: Dataset
    traces: Dataset
    sampled_tokens: int


def training_data(
    problems: Sequence[Problem],
    config: RunConfig,
    sampler: Source,
    teacher: Source | None,
    grade: Grader,
    folder: RunFolder,
    has_dial: bool,
) -> TrainingData:
    portfolio, tokens = sampler.sample(problems, config, grade, folder.work)
    _publish(folder, portfolio=portfolio)
    traces = prepare_budget_dataset(portfolio)
    if has_dial:
        traces = traces.add_column("detailed", longest_solutions(portfolio))
    labelled: Any = problems if config.depth_labels == "solutions" else portfolio
    if teacher:
        teaching = replace(config, max_new_tokens=config.teacher_max_new_tokens or config.max_new_tokens)
        labelled, taught = teacher.sample(problems, teaching, grade, folder.work)
        tokens += taught
    depths = prepare_router_dataset(labelled, config.depth_scheme)
    _publish(folder, depths=depths, traces=traces)
    return TrainingData(depths, traces, tokens)


def _publish(folder: RunFolder, **datasets: Dataset) -> None:
    if processes().is_main_process:
        for name, dataset in datasets.items():
            write_jsonl(folder.work / f"{name}.jsonl", dataset)
            folder.publish(name, {f"data/{name}.jsonl": folder.work / f"{name}.jsonl"})
