"""Each command on an input and on one ten times its size. The model is tiny, to hide nothing.

Imports are done before the clock starts, and are timed apart.
"""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from datasets import Dataset
from openpyxl import Workbook
from trl import SFTConfig, SFTTrainer

from benchmarks.speed.inputs import Model
from benchmarks.speed.measuring import Work, measure, report
from benchmarks.speed.training import chat
from examples.word_problems import word_problems
from hab_trainer.cli.main import main
from hab_trainer.storage import write_jsonl

_REPLY = "Take both numbers. Then 3 + 4 = 7.\n\nThe answer is 7."
_CAP = ("--max_new_tokens", "48")
# The words of a command, given a folder that holds `base` and `run`, and a number of rows.
Command = Callable[[Path, int], Sequence[object]]


def _problems(folder: Path, count: int, suffix: str = ".jsonl") -> Path:
    """Each size has questions of its own, so that none is left out for having been trained on."""
    path, texts = folder / f"{count}{suffix}", word_problems(100)
    rows = [{"question": f"{n} of {count}. {texts[n % 100]['question']}", "answer": "7"} for n in range(count)]
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    if suffix == ".jsonl":
        write_jsonl(path, rows)
    elif suffix == ".parquet":
        Dataset.from_list(rows).to_parquet(path)
    elif suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(table)
    else:
        sheet = (workbook := Workbook(write_only=True)).create_sheet()
        for row in table:
            sheet.append(row)
        workbook.save(path)
    return path


def _check(suffix: str, folder: Path, count: int) -> Sequence[object]:
    return "check", "--json", "--dataset", _problems(folder, count, suffix)


def _with_model(name: str, model: str, folder: Path, count: int) -> Sequence[object]:
    output = () if name == "generate" else ("--output_dir", mkdtemp(dir=folder))
    # The guard trains once or twice, as chance has it, which would hide how time grows with the rows.
    effort = ("--effort", "none") if model == "base" else ()
    return name, "--model", folder / model, "--dataset", _problems(folder, count), *_CAP, *output, *effort


def _inspect(folder: Path, count: int) -> Sequence[object]:
    write_jsonl(folder / "chats.jsonl", (chat(p["question"], p["solution"]) for p in word_problems(count)))
    return "inspect", "--model", folder / "run", "--dataset", folder / "chats.jsonl"


def _regrade(folder: Path, count: int) -> Sequence[object]:
    """Grading, the intervals and the report."""
    texts, source = word_problems(100), Path(mkdtemp(dir=folder))
    answers = [
        {"method": method, "question": str(n), "answer": texts[n % 100]["answer"], "depth": "short", "finished": True}
        | {"text": texts[(n + n % 7 // shift) % 100]["solution"], "num_tokens": 20 + n % (50 * shift)}
        for method, shift in {"bare": 6, "cot": 5, "hab": 4}.items()
        for n in range(count)
    ]
    write_jsonl(source / "answers.jsonl", answers)
    return "evaluate", "--regrade", source, "--output_dir", source / "again"


# Each with the number of rows that is its usual size.
COMMANDS: dict[str, tuple[Command, int]] = {
    **{f"check, {kind}": (partial(_check, kind), 5000) for kind in (".jsonl", ".csv", ".xlsx", ".parquet")},
    "prepare": (partial(_with_model, "prepare", "base"), 50),
    "run": (partial(_with_model, "run", "base"), 50),
    "generate": (partial(_with_model, "generate", "run"), 200),
    "evaluate": (partial(_with_model, "evaluate", "run"), 100),
    "evaluate --regrade": (_regrade, 1000),
    "inspect": (_inspect, 20),
}


def _hab(*words: object) -> None:
    with redirect_stdout(StringIO()):
        if main(list(map(str, words))):
            raise RuntimeError(f"hab {words[0]} failed")


def _work(command: Command, folder: Path, count: int, batch_size: int) -> Work:
    return partial(_hab, *command(folder, count))


def _train_models(folder: Path) -> None:
    """A base model that gives one reply to every question, and a run of it."""
    model, tokenizer = Model("random-tiny").load()
    args = SFTConfig(str(folder / "base"), learning_rate=5e-3, use_cpu=True, bf16=False, save_strategy="no")
    chats = Dataset.from_list([chat(problem["question"], _REPLY) for problem in word_problems(400)])
    trainer = SFTTrainer(model, args, train_dataset=chats, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()
    _hab("run", "--model", folder / "base", "--dataset", _problems(folder, 30), *_CAP, "--output_dir", folder / "run")


def time_start_up() -> None:
    for words in (["--help"], ["check", "--help"], ["evaluate", "--help"], ["run", "--help"]):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "hab_trainer", *words], check=True, stdout=subprocess.DEVNULL)
        print(json.dumps({"what": " ".join(["hab", *words]), "seconds": round(time.perf_counter() - start, 2)}))


def compare_commands() -> None:
    with TemporaryDirectory() as scratch:
        with redirect_stdout(sys.stderr):
            _train_models(Path(scratch))
        for name, (command, rows) in COMMANDS.items():
            large, usual = (measure(partial(_work, command, Path(scratch), count), [1]) for count in (10 * rows, rows))
            report(f"hab {name}, {10 * rows} / {rows} rows", large, usual)


if __name__ == "__main__":
    time_start_up()
    compare_commands()
