"""Tell whether two names mean the same model, so that stored work is reused only when it is still right."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hab_trainer.method.saved import ROUTER_FOLDER, ROUTING_FILE, model_files
from hab_trainer.storage import file_digest, fingerprint


def model_identity(name: str) -> str:
    """A Hub model is known by its name. A folder is known by its content, wherever it lies."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return name
    files = (*model_files(folder), *model_files(folder / ROUTER_FOLDER))
    return fingerprint([file_digest(path) for path in files if path.name != ROUTING_FILE])


def loaded_identity(identity: str, init_kwargs: Mapping[str, Any]) -> str:
    """A folder name for a model as loaded: precision, quantization and revision change what it writes."""
    return fingerprint(identity, {key: repr(value) for key, value in init_kwargs.items() if key != "token"})
