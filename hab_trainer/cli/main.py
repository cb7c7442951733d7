"""The `hab` command. Each subcommand is a module here, imported only when it is asked for."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from hab_trainer import __version__
from hab_trainer.cli.printing import printable
from hab_trainer.errors import InputError

COMMANDS = {
    "run": "Train an adapter that reasons in fewer tokens, and report how it does.",
    "check": "Show how a dataset is understood. Loads no model.",
    "prepare": "Sample solutions and write the datasets of both stages.",
    "generate": "Answer questions with a trained model.",
    "evaluate": "Compare a model's accuracy and tokens with those of other methods, and write a report.",
    "inspect": "Show what pruning would drop from given solutions.",
    "export": "Merge a trained adapter into its base model.",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("hab", description="Train a language model to reason in fewer tokens.")
    parser.add_argument("--version", action="version", version=f"hab-trainer {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(argv[:1]).command
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hab_trainer").setLevel(logging.INFO)
    try:
        module = import_module(f"hab_trainer.cli.{command}")
        module.main(list(argv[1:]), prog=f"hab {command}", description=COMMANDS[command])
    except BrokenPipeError:
        sys.stdout = None  # The reader has gone, so nothing may be flushed at exit.
    except (InputError, OSError) as error:
        print(f"hab {command}: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resumes = " Give the same command again to go on." if command in ("run", "prepare", "evaluate") else ""
        print(f"Stopped.{resumes}", file=sys.stderr)
        return 130
    return 0
