"""Merge an adapter into its base model."""

import os
import shutil
from pathlib import Path

from hab_trainer.data.training_record import TrainingRecord
from hab_trainer.errors import InputError
from hab_trainer.method.loading import load_model, load_tokenizer
from hab_trainer.method.merging import merged_model
from hab_trainer.method.saved import BUDGETER_FILE, ROUTER_FOLDER, SavedConfig, copy_model, is_adapter, locate
from hab_trainer.storage import replacing


def export(name: str | os.PathLike[str], output_dir: str | os.PathLike[str], dtype: str = "auto") -> None:
    """Write a plain transformers model. The router goes with it, still an adapter for the original base."""
    target = Path(output_dir).expanduser().resolve()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{output_dir} is not an empty folder. Choose another --output_dir.")
    folder = locate(name)
    if not is_adapter(folder):
        raise InputError(f"{name} holds no adapter, so there is nothing to merge.")
    config = SavedConfig.load(folder)
    if config and config.kind == "router":
        raise InputError(f"{name} holds a router. Export the model that was trained with it.")
    merged = merged_model(load_model(str(folder), {"dtype": dtype, "device_map": "cpu"}))
    with replacing(target) as scratch:
        shutil.rmtree(scratch, ignore_errors=True)
        merged.save_pretrained(scratch)
        load_tokenizer(str(folder)).save_pretrained(scratch)
        if config:
            config.save(scratch)
            TrainingRecord.load(folder).save(scratch)
            shutil.copyfile(folder / BUDGETER_FILE, scratch / BUDGETER_FILE)
            if config.depth_scheme:
                copy_model(folder / ROUTER_FOLDER, scratch / ROUTER_FOLDER)
