"""Files that are whole or absent, never half written, and the names that things are stored under."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from hab_trainer.errors import InputError

FORMAT_VERSION = 4
RUN_MANIFEST = "hab_run.json"  # It marks the output folder of `hab run`.


def fingerprint(*values: Any) -> str:
    """A short name that changes whenever one of the JSON values does."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"_{path.name}.partial")
    yield scratch
    scratch.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    content = json.loads(path.read_bytes())
    if content.pop("format_version") > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer hab-trainer. Upgrade to open it.")
    return content


def write_jsonl(path: Path, rows: Iterable[Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


def read_jsonl(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def public_name(model: str) -> str:
    """A model's name without the path that leads to it, for reports that are passed on."""
    return Path(model).resolve().name if Path(model).exists() else model


def keep_aside(path: Path) -> None:
    """Rename a user's file that is about to be replaced."""
    aside = next(free for n in count(1) if not (free := path.with_name(f"{path.name}.yours-{n}")).exists())
    path.rename(aside)
    logging.getLogger(__name__).warning("%s is not as hab-trainer wrote it. It is kept as %s.", path, aside.name)
