"""Every method on the same problems. It takes the flags of `hab run`, and shares that command's folder and work.

Beside the names that `hab evaluate` knows, --methods takes the peers and ablations below. The table, the plot and the
report go to FOLDER/peers.
"""

import argparse
import logging
import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.peers.grades import write_grades
from benchmarks.peers.o1_pruner import o1_pruner
from benchmarks.peers.shortest import shortest_correct
from benchmarks.peers.skeleton import CAPS, skeleton_of_thought
from benchmarks.peers.sketch import CLASSIFIER, STYLES, sketch_of_thought
from benchmarks.peers.tokenskip import RATIOS, tokenskip
from hab_trainer.cli.results import print_results
from hab_trainer.cli.settings import parse_settings
from hab_trainer.errors import InputError
from hab_trainer.evaluation.bench import Bench, Method, Reply
from hab_trainer.evaluation.methods import AT_EACH_EFFORT, METHODS, routed
from hab_trainer.evaluation.plots import accuracy_against_tokens
from hab_trainer.evaluation.results import check_names
from hab_trainer.evaluation.saving import ANSWERS_FILE, PAGE_FILE, SUMMARY_FILE
from hab_trainer.evaluation.tables import BRIEF, table
from hab_trainer.method.loading import processes
from hab_trainer.run.job import Job
from hab_trainer.trainer.card import markdown_table

ABLATIONS: dict[str, dict[str, Any]] = {
    "hab_uniform_retention": {"allocation": "uniform"},
    "hab_random_scores": {"token_scores": "random"},
    "hab_fixed_weight": {"fixed_efficiency_weight": 0.5},
    "hab_words": {"pruning_unit": "word"},
    "hab_unpruned": {"target_retention": 1.0},
}


def ablation(job: Job, changes: dict[str, Any], bench: Bench, questions: Sequence[str]) -> list[Reply]:
    bench.release()
    return routed(bench, questions, str(job.train(**changes).model))


def all_methods(job: Job, options: argparse.Namespace) -> dict[str, Method]:
    has_dial = job.settings.has_dial
    return {
        **{name: method for name, method in METHODS.items() if has_dial or name not in AT_EACH_EFFORT},
        "skeleton_of_thought": partial(skeleton_of_thought, options.skeleton_caps),
        "sketch_of_thought": partial(sketch_of_thought, options.sketch_style),
        "tokenskip": partial(tokenskip, job, options.tokenskip_ratio),
        "o1_pruner": partial(o1_pruner, job, options.o1_samples),
        "shortest_correct": partial(shortest_correct, job),
        **{name: partial(ablation, job, changes) for name, changes in ABLATIONS.items()},
    }


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__, allow_abbrev=False)
    parser.add_argument("--sketch_style", default=CLASSIFIER, help=f"A classifier, or one of {', '.join(STYLES)}.")
    parser.add_argument("--skeleton_caps", type=int, nargs=3, default=CAPS, help="For outline, point and answer.")
    parser.add_argument("--tokenskip_ratio", type=float, choices=RATIOS, default=0.5)
    parser.add_argument("--o1_samples", type=int, default=16, help="Samples of each problem. Default: 16.")
    parser.add_argument("--training_seed", type=int, help="For training alone, so that the samples are reused.")
    options, rest = parser.parse_known_args(argv)
    settings, as_json = parse_settings(rest, prog=parser.prog)
    if options.training_seed is not None:
        settings.training["seed"] = options.training_seed
    with redirect_stdout(sys.stderr):
        job = Job(replace(settings, run=replace(settings.run, methods=None)))
        known = all_methods(job, options)
        names = settings.run.methods or list(known)
        if unknown := set(names) - known.keys():
            raise InputError(f"Unknown method {min(unknown)!r}. Use {', '.join(known)}.")
        check_names(names, settings.run.baseline)
        with job.holding_folder():
            results = job.evaluate(job.train().model, {name: known[name] for name in names})
    if processes().is_main_process:
        folder = job.folder.root / "peers"
        folder.mkdir(exist_ok=True)
        for name in (ANSWERS_FILE, PAGE_FILE, SUMMARY_FILE):
            shutil.copyfile(job.folder.work / name, folder / name)
        write_grades(folder / ANSWERS_FILE, folder / "grades.csv")
        (folder / "table.md").write_text(markdown_table(table(results, BRIEF)) + "\n")
        (folder / "plot.svg").write_bytes(accuracy_against_tokens(results))
        print_results(results, folder / PAGE_FILE, as_json)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hab_trainer").setLevel(logging.INFO)
    try:
        main(sys.argv[1:])
    except InputError as error:
        sys.exit(str(error))
