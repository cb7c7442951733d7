"""Train one stage of a run, from where it last stopped."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from accelerate.utils import release_memory
from transformers import Trainer, TrainerState, TrainingArguments
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from hab_trainer.method.loading import has_fast_bf16, launch, must_use_cpu, processes
from hab_trainer.storage import fingerprint, write_json

logger = logging.getLogger(__name__)

# Written last, so it marks a finished stage.
LOG_FILE = "_log.json"
_SAME_WEIGHTS = ("log", "save_", "report_to", "run_name", "project", "trackio_", "disable_tqdm")
# On a CPU, a batch of up to this many characters fits in memory without recomputing activations, and is a third faster.
_SMALL_BATCH = 8000
_BATCH_SIZE = TrainingArguments.per_device_train_batch_size
_ONE_BY_ONE = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": _BATCH_SIZE}


def stage_key(fields: Mapping[str, Any], *inputs: Any) -> str:
    """Changes with everything that changes the stage's weights."""
    return fingerprint(
        {name: repr(value) for name, value in fields.items() if not name.startswith(_SAME_WEIGHTS)}, inputs
    )


def stage_folder(work: Path, name: str) -> Path:
    """A finished stage serves every launch, but a checkpoint only one like that which wrote it."""
    if finished := sorted(work.glob(f"{name}_*/{LOG_FILE}")):
        return finished[0].parent
    folder = work / f"{name}_{fingerprint(launch())}"
    if any(work.glob(f"{name}_*/checkpoint-*")) and not folder.exists() and processes().is_main_process:
        logger.warning(
            "This stage starts anew, as its checkpoints are from another number of processes or other DeepSpeed "
            "settings. They are kept: launch the run as before to go on from them."
        )
    return folder


def fitted_to_cpu(fields: dict[str, Any], rows: Sequence[Any]) -> dict[str, Any]:
    """The fields, with defaults that give the same weights sooner on a CPU."""
    if not must_use_cpu():
        return fields
    # In float32, padding costs more than batching saves.
    if not fields.keys() & _ONE_BY_ONE and not has_fast_bf16(processes().device):
        fields = fields | _ONE_BY_ONE
    characters = fields.get("per_device_train_batch_size", _BATCH_SIZE) * max(len(str(row)) for row in rows)
    is_small = "gradient_checkpointing" not in fields and characters <= _SMALL_BATCH
    return {"activation_checkpointing": False, **fields} if is_small else fields


def train_stage(folder: Path, make_trainer: Callable[[], Trainer]) -> None:
    if (folder / LOG_FILE).exists():
        return
    trainer = make_trainer()
    trainer.train(resume_from_checkpoint=_last_whole_checkpoint(folder))
    if trainer.eval_dataset is not None:
        trainer.evaluate()
    trainer.save_model()
    processes().wait_for_everyone()
    if trainer.is_world_process_zero():
        write_json(folder / LOG_FILE, {"history": trainer.state.log_history})
        for checkpoint in folder.glob("checkpoint-*"):
            shutil.rmtree(checkpoint)
    processes().wait_for_everyone()
    trainer.accelerator.free_memory()
    del trainer
    release_memory()
    # Or ZeRO-3 would shard the next model that is loaded.
    unset_hf_deepspeed_config()


def _last_whole_checkpoint(folder: Path) -> str | None:
    """Trainer writes its state last, so a checkpoint that was cut short has none that can be read."""
    steps = {}
    for checkpoint in folder.glob("checkpoint-*"):
        with suppress(OSError, ValueError):
            steps[TrainerState.load_from_json(checkpoint / "trainer_state.json").global_step] = str(checkpoint)
    return steps[max(steps)] if steps else None
