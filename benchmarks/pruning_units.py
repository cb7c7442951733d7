"""No pruning against sentences and words, end to end. Takes the flags of `hab run`, and reuses its folder's work.

Give it validation problems as --eval_dataset: it is for choosing, and so must not see the test problems.
"""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from hab_trainer.cli.settings import parse_settings
from hab_trainer.run.job import Job

VARIANTS: dict[str, dict[str, Any]] = {
    "sentences": {},
    "words": {"pruning_unit": "word"},
    "unpruned": {"target_retention": 1.0},
}


def main() -> None:
    settings, _ = parse_settings(sys.argv[1:], prog="pruning_units.py", description=__doc__)
    for name, fields in VARIANTS.items():
        with redirect_stdout(sys.stderr):
            job = Job(replace(settings, training=settings.training | fields))
            model = job.train().model
            bare, trained = job.evaluate(model, ["bare", "hab"])
        print(json.dumps({"variant": name, "folder": model.name, "bare": bare, "trained": trained}), flush=True)


if __name__ == "__main__":
    main()
