"""`hab run`"""

import sys
from contextlib import redirect_stdout
from typing import Any

from hab_trainer.cli.printing import print_json, print_table, printable
from hab_trainer.cli.settings import parse_settings
from hab_trainer.method.loading import processes
from hab_trainer.run.job import Job

_NAMES = {"bare": "bare question", "cot": "chain of thought", "hab": "HAB"}
_TOO_OFTEN_CUT_OFF = 0.03


def main(argv: list[str], **about: Any) -> None:
    settings, as_json = parse_settings(argv, **about)
    # Trainer prints its logs, and standard output is for the results.
    with redirect_stdout(sys.stderr):
        results = Job(settings).run()
    if not processes().is_main_process:
        return
    if as_json:
        print_json(results)
        return
    bare_tokens = next(row["mean_tokens"] for row in results if row["method"] == "bare")
    print_table(
        (f"{results[0]['problems']} test problems", "accuracy", "tokens", "of bare", "cut off"),
        (
            (
                _NAMES[row["method"]],
                f"{row['accuracy']:.1%}",
                f"{row['mean_tokens']:.1f}",
                f"{row['mean_tokens'] / bare_tokens:.0%}",
                f"{row['cut_off']:.1%}",
            )
            for row in results
        ),
    )
    if any(row["cut_off"] > _TOO_OFTEN_CUT_OFF for row in results):
        print(f"Some answers were cut off at {settings.run.max_new_tokens} tokens. --max_new_tokens raises the cap.")
    print(printable(f"The model, its router and report.json are in {settings.run.output_dir}."))
