"""What a trainer saves beside the weights, and where to find a saved model."""

import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from peft import PeftConfig

from hab_trainer.errors import InputError
from hab_trainer.storage import read_json, replacing, write_json
from hab_trainer.text.depth import DepthScheme
from hab_trainer.text.effort import FORMAT_2_LINES, Dial

CONFIG_FILE = "hab_config.json"
BUDGETER_FILE = "budgeter.safetensors"
CONTROLLER_FILE = "controller.json"
ROUTER_FOLDER = "router"
# A file of its own, as it is decided after training and is no part of the model's identity.
ROUTING_FILE = "routing.json"

# Named one by one: a user's own files may lie beside them, and must not be copied or uploaded.
_WEIGHT_FILES = ["model*.safetensors*", "pytorch_model*.bin*", "adapter_model.*", BUDGETER_FILE]
_OTHER_FILES = [
    *(CONFIG_FILE, CONTROLLER_FILE, ROUTING_FILE),
    *("config.json", "generation_config.json", "adapter_config.json"),
    *("tokenizer.*", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("vocab.json", "merges.txt"),
]


@dataclass(frozen=True)
class SavedConfig:
    kind: Literal["router", "budget"]
    base_model: str
    # For "budget", the scheme of the router in `ROUTER_FOLDER`, or None if there is no router.
    depth_scheme: str | None
    effort: str | None = None  # That of the bare question. None if the model has no effort dial.
    effort_lines: dict[str, str] | None = None  # Format 2 has none.
    router_is_off: bool = False  # It is then asked only on request.

    def save(self, folder: Path) -> None:
        write_json(folder / CONFIG_FILE, {key: value for key, value in asdict(self).items() if key != "router_is_off"})
        # Also when it is on, or a push would leave an earlier model's file in force.
        if self.kind == "budget" and self.depth_scheme:
            switch_router(folder, self.router_is_off)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None for a model that no HAB trainer saved."""
        if not (folder / CONFIG_FILE).exists():
            return None
        saved = read_json(folder / CONFIG_FILE)
        return cls(**saved, router_is_off=saved["kind"] == "budget" and _router_is_off(folder) is True)


def switch_router(folder: Path, is_off: bool) -> None:
    if _router_is_off(folder) != is_off:
        write_json(folder / ROUTING_FILE, {"routes": not is_off})


def _router_is_off(folder: Path) -> bool | None:
    """None before format 4."""
    return not read_json(folder / ROUTING_FILE)["routes"] if (folder / ROUTING_FILE).exists() else None


def routes_by_default(config: SavedConfig | None) -> bool:
    return bool(config and config.depth_scheme and not config.router_is_off)


def saved_scheme(config: SavedConfig | None) -> DepthScheme | None:
    return DepthScheme.parse(config.depth_scheme) if config and config.depth_scheme else None


def saved_dial(config: SavedConfig | None) -> Dial | None:
    return Dial(config.effort, config.effort_lines or FORMAT_2_LINES) if config and config.effort else None


def repository_patterns(with_weights: bool = True) -> list[str]:
    """The files of a model and of its router."""
    own = _OTHER_FILES + _WEIGHT_FILES * with_weights
    return own + [f"{ROUTER_FOLDER}/{pattern}" for pattern in own]


def locate(name: str | os.PathLike[str], with_weights: bool = True, **hub_kwargs: Any) -> Path:
    """The folder of a model, which is downloaded if `name` is a Hub name."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    try:
        return Path(snapshot_download(str(name), allow_patterns=repository_patterns(with_weights), **hub_kwargs))
    except (OSError, ValueError, HfHubHTTPError) as error:
        raise InputError(f"{name} is no folder, and no model of that name could be downloaded: {error}") from error


def model_files(folder: Path) -> list[Path]:
    """The weights, tokenizer and configs at the top of a folder."""
    return [path for pattern in _WEIGHT_FILES + _OTHER_FILES for path in sorted(folder.glob(pattern))]


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def base_revision(folder: Path) -> dict[str, Any]:
    """For `from_pretrained`: the revision of its base model that an adapter names, if any."""
    revision = PeftConfig.from_pretrained(str(folder)).revision if is_adapter(folder) else None
    return {"revision": revision} if revision else {}


def copy_model(source: Path, target: Path) -> None:
    for path in model_files(source):
        with replacing(target / path.name) as scratch:
            shutil.copyfile(path, scratch)
