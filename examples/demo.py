"""Both stages on made-up word problems with a small model, and one answer before and after."""

import json
import sys
from pathlib import Path

from word_problems import word_problems

from hab_trainer.cli.main import main as hab

FOLDER = Path("out/demo")
# Sized to finish within 15 minutes on two cores without bf16.
SETTINGS = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "dataset": FOLDER / "problems.jsonl",
    "output_dir": FOLDER / "run",
    "bare_samples": 2,
    "max_new_tokens": 192,
    "learning_rate": 1e-3,
    "num_train_epochs": 4,
    "effort": "none",
    "difficulty_samples": 0,
    "router_num_train_epochs": 2,
}


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = [{"question": row["question"], "answer": row["answer"]} for row in word_problems(120)]
    (FOLDER / "problems.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command = ["run", *(word for name, value in SETTINGS.items() for word in (f"--{name}", str(value)))]
    print("hab", *command, flush=True)
    if status := hab(command):
        sys.exit(status)

    answers = [json.loads(line) for line in (FOLDER / "run/data/answers.jsonl").read_bytes().splitlines()]
    before, after = ([row for row in answers if row["method"] == method] for method in ("bare", "hab"))
    pair = max(zip(before, after, strict=True), key=lambda pair: pair[0]["correct"] + pair[1]["correct"])
    print(f"\nThe first test problem that was answered best:\n{pair[0]['question']}")
    for label, row in zip(("Before", "After"), pair, strict=True):
        print(f"\n{label} ({row['num_tokens']} tokens, {'right' if row['correct'] else 'wrong'}):\n{row['text']}")


if __name__ == "__main__":
    main()
