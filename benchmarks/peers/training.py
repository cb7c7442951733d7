"""Train a peer as `hab run` trains Stage 2: the same LoRA, optimiser settings and checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from hab_trainer.data.exchanges import encode_exchange
from hab_trainer.data.outlining import Outliner
from hab_trainer.evaluation.bench import Bench
from hab_trainer.method.loading import best_dtype, processes
from hab_trainer.run.job import Job
from hab_trainer.run.stage import fitted_to_cpu, stage_folder, stage_key, train_stage
from hab_trainer.text.prompts import Messages
from hab_trainer.trainer.configs import HABConfig


def train_peer(
    name: str,
    job: Job,
    bench: Bench,
    exchanges: Sequence[tuple[Messages, str]],
    trainer: Callable[..., SFTTrainer] = SFTTrainer,
    columns: dict[str, list[float]] | None = None,
    **changes: Any,
) -> str:
    """The folder of a model trained on these prompts and replies, and on any further `columns`."""
    tokenizer, known = bench.subject.tokenizer, {own.name for own in fields(SFTConfig)}
    ending = Outliner(tokenizer).ending
    rows = Dataset.from_list([encode_exchange(tokenizer, *exchange, ending) for exchange in exchanges])
    for column, values in (columns or {}).items():
        rows = rows.add_column(column, values)
    settings = {key: value for key, value in job.settings.budget_fields().items() if key in known} | changes
    key = stage_key(settings, job.model_key, asdict(job.settings.model), rows.to_list())
    folder = stage_folder(job.folder.work, f"{name}-{key}")

    def make_trainer() -> SFTTrainer:
        bench.release()
        loading = {"dtype": best_dtype(processes().device), **job.model_kwargs}
        args = HABConfig(str(folder), **fitted_to_cpu(settings, exchanges), model_init_kwargs=loading)
        return trainer(job.model, args, train_dataset=rows, peft_config=job.settings.peft_config())

    train_stage(folder, make_trainer)
    return str(folder)
