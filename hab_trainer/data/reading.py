"""Read the rows of a file, a Hub dataset or any iterable. Numbers in text files stay as they were written."""

import csv
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from hab_trainer.data.benchmarks import BENCHMARKS, HUB_NAMES
from hab_trainer.data.spreadsheets import read_delimited, read_workbook
from hab_trainer.errors import InputError

Row = Mapping[str, Any]
MAX_FILE_BYTES = 2**30
MAX_CELL_CHARACTERS = 2**20
_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet")
_WRONG_SUFFIX = " A .jsonl file holds one object a line, and a .json file one array. Is this one named right?"


def read_rows(
    source: str | os.PathLike[str] | Iterable[Any],
    split: str = "train",
    columns: Collection[str] = ("question", "prompt", "completion"),
) -> tuple[str, list[tuple[int, Any]]]:
    """A name for messages, and the rows with the numbers that a user would see in an editor.

    `split` is taken from a Hub dataset whose name chooses none. A spreadsheet's header is the row that has some
    of `columns`, which are in lower case.
    """
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        try:
            rows = list(_read(name, split, columns))
        except (OSError, UnicodeDecodeError, csv.Error) as error:
            hint = " Save it as UTF-8." if isinstance(error, UnicodeDecodeError) else ""
            raise InputError(f"Cannot read {name}: {error}.{hint}") from error
        if bad := next(((number, row) for number, row in rows if not isinstance(row, Mapping)), None):
            raise InputError(f"{name}, row {bad[0]}: expected an object with named fields, got {str(bad[1])[:40]!r}.")
    elif isinstance(source, Mapping):
        raise InputError(f"Expected the rows of one dataset, got a mapping of {', '.join(source)}. Pass one split.")
    else:
        name, rows = "The dataset", list(enumerate(source, 1))
    if not rows:
        raise InputError(f"{name} is empty.")
    return name, rows


def _read(name: str, split: str, columns: Collection[str]) -> Iterator[tuple[int, Any]]:
    workbook = re.fullmatch(r"(.+\.xlsx)\[(.+)\]", name, re.IGNORECASE)
    path = Path(workbook[1] if workbook else name)
    suffix = path.suffix.lower()
    if path.is_file() and max(path.stat().st_size, _unpacked_size(path)) > MAX_FILE_BYTES:
        raise InputError(f"{name} is larger than {MAX_FILE_BYTES >> 30} GiB unpacked, the limit. Give a part of it.")
    if suffix == ".jsonl":
        with path.open(encoding="utf-8-sig") as lines:
            yield from ((n, _parse_json(line, name, n)) for n, line in enumerate(lines, 1) if line.strip())
    elif suffix == ".json":
        content = _parse_json(path.read_text(encoding="utf-8-sig").rstrip() or "[]", name)
        yield from enumerate(content if isinstance(content, list) else [content], 1)
    elif suffix in (".csv", ".tsv"):
        yield from read_delimited(path, columns, MAX_CELL_CHARACTERS)
    elif suffix == ".xlsx":
        yield from read_workbook(path, workbook[2] if workbook else None, columns)
    elif suffix == ".parquet" or not path.is_file():
        yield from enumerate(_load_dataset(name, split), 1)
    else:
        raise InputError(f"{name}: unknown kind of file. Use one of {', '.join(_SUFFIXES)}.")


def _unpacked_size(path: Path) -> int:
    """As a compressed file records it. The reader names the fault of a broken one."""
    with suppress(BadZipFile, ValueError):
        if path.suffix.lower() == ".xlsx":
            with ZipFile(path) as archive:
                return sum(part.file_size for part in archive.infolist())
        if path.suffix.lower() == ".parquet":
            from pyarrow.parquet import read_metadata

            return sum(group["total_byte_size"] for group in read_metadata(path).to_dict()["row_groups"])
    return 0


def _parse_json(text: str, name: str, row: int | None = None) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        where = f"row {row}" if row else f"line {error.lineno}"
        hint = _WRONG_SUFFIX if error.msg == "Extra data" or text.strip() == "[" else ""
        if mark := re.match(r"```|#|//", text[error.pos :]):
            hint = f" Remove the {'code fence' if mark[0] == '```' else 'comment'}, which JSON does not allow."
        raise InputError(f"{name}, {where}: not valid JSON ({error.msg} at column {error.colno}).{hint}") from error


def _load_dataset(name: str, split: str) -> Iterable[Row]:
    """A Parquet file, a saved dataset, a benchmark, or "owner/name:config@revision[split]" on the Hub."""
    # Slow to import, and text files do without it.
    import datasets

    repository, bracket, rest = name.partition("[")
    hub_name = HUB_NAMES.get(repository.lower(), repository) + bracket + rest
    parts = re.fullmatch(r"([\w.-]+/[\w.-]+)(?::([^\[@]+))?(?:@([^\[]+))?(?:\[(.+)\])?", hub_name)
    try:
        if name.lower().endswith(".parquet"):
            return datasets.Dataset.from_parquet(name)
        # A benchmark's name may be that of an output folder too.
        if Path(name).is_dir() and (name.lower() not in HUB_NAMES or Path(name, "state.json").exists()):
            return datasets.Dataset.load_from_disk(name)
        if parts:
            loaded = datasets.load_dataset(parts[1], parts[2], revision=parts[3], split=parts[4])
            if parts[4]:
                return loaded
            if split not in loaded and len(loaded) > 1:
                raise ValueError(
                    f'it has no "{split}" split. Name one of {", ".join(loaded)}, as in {name}[{max(loaded)}].'
                )
            return loaded[split if split in loaded else min(loaded)]
    except ValueError as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    raise InputError(
        f'{name} is no file or folder, no Hub name such as "openai/gsm8k:main", and none of {", ".join(BENCHMARKS)}.'
    )
