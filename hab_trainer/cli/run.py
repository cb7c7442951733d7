"""`hab run`"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from hab_trainer.cli.results import print_results
from hab_trainer.cli.settings import parse_settings
from hab_trainer.evaluation.saving import PAGE_FILE
from hab_trainer.method.loading import processes
from hab_trainer.run.job import Job


def main(argv: list[str], **about: Any) -> None:
    settings, as_json = parse_settings(argv, **about)
    # Trainer prints its logs, and standard output is for the results.
    with redirect_stdout(sys.stderr):
        results = Job(settings).run()
    if processes().is_main_process:
        print_results(results, Path(settings.run.output_dir, PAGE_FILE), as_json)
