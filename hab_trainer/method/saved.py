"""What a trainer saves beside the weights, and where to find a saved model."""

import os
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError

from hab_trainer.errors import InputError
from hab_trainer.storage import read_json, replacing, write_json

CONFIG_FILE = "hab_config.json"
BUDGETER_FILE = "budgeter.safetensors"
ROUTER_FOLDER = "router"

_SERVING_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]


@dataclass(frozen=True)
class SavedConfig:
    kind: Literal["router", "budget"]
    base_model: str
    # For "budget", the scheme of the router in `ROUTER_FOLDER`, or None if there is no router.
    depth_scheme: str | None

    def save(self, folder: Path) -> None:
        write_json(folder / CONFIG_FILE, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "SavedConfig | None":
        """None for a model that no HAB trainer saved."""
        return cls(**read_json(folder / CONFIG_FILE)) if (folder / CONFIG_FILE).exists() else None


def locate(name: str | os.PathLike[str], with_weights: bool = True, **hub_kwargs: Any) -> Path:
    """The folder of a model, which is downloaded if `name` is a Hub name."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    try:
        others = ["*checkpoint*/*", "onnx/*", "original/*", *([] if with_weights else ["*.safetensors"])]
        return Path(snapshot_download(str(name), allow_patterns=_SERVING_FILES, ignore_patterns=others, **hub_kwargs))
    except (OSError, ValueError, HfHubHTTPError) as error:
        raise InputError(f"{name} is no folder, and no model of that name could be downloaded: {error}") from error


def model_files(folder: Path) -> list[Path]:
    """The weights, tokenizer and configs at the top of a folder, without a trainer's logs and results."""
    files = (path for pattern in _SERVING_FILES for path in sorted(folder.glob(pattern)))
    return [path for path in files if not re.fullmatch(r"trainer_state\.json|.*_results\.json|_.*", path.name)]


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def copy_model(source: Path, target: Path) -> None:
    for path in model_files(source):
        with replacing(target / path.name) as scratch:
            shutil.copyfile(path, scratch)
