"""`hab prepare`"""

from pathlib import Path
from typing import Any

from hab_trainer.cli.printing import print_json, printable
from hab_trainer.cli.settings import parse_settings
from hab_trainer.method.loading import processes
from hab_trainer.run.job import Job


def main(argv: list[str], **about: Any) -> None:
    settings, as_json = parse_settings(argv, **about)
    summary = Job(settings).prepare()
    if not processes().is_main_process:
        return
    if as_json:
        print_json([summary])
    else:
        folder = printable(str(Path(settings.run.output_dir, "data")))
        print(f"Solved {summary['solved']} of {summary['problems']} problems. The datasets are in {folder}.")
