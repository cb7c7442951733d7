"""The `hab` command. Each subcommand is a module here, imported only when it is asked for."""

import argparse
import logging
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from tqdm.contrib.logging import logging_redirect_tqdm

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
# safetensors and torch raise errors of their own, and torch does not say why a write failed.
_FULL_DISK = re.compile("No space left|Disk quota exceeded|inline_container.*(unexpected pos|write failed)")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("hab", description="Train a language model to reason in fewer tokens.")
    parser.add_argument("--version", action="version", version=f"hab-trainer {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(argv[:1]).command
    logging.basicConfig(format="%(message)s")
    # Launchers number their processes, and the first speaks for all.
    logging.getLogger("hab_trainer").setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    resumes = " Give the same command again to go on." if command in ("run", "prepare", "evaluate") else ""
    try:
        module = import_module(f"hab_trainer.cli.{command}")
        # Or a message would be written onto the line of a progress bar.
        with logging_redirect_tqdm():
            module.main(list(argv[1:]), prog=f"hab {command}", description=COMMANDS[command])
    except BrokenPipeError:
        sys.stdout = None  # The reader has gone, so nothing may be flushed at exit.
    except Exception as error:
        is_full = not isinstance(error, InputError) and _FULL_DISK.search(str(error))
        if not (is_full or isinstance(error, InputError | OSError)):
            raise
        advice = f"\nThe disk seems to be full. No finished work is lost. Free some space.{resumes}" if is_full else ""
        print(f"hab {command}: {printable(str(error))}{advice}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"Stopped.{resumes}", file=sys.stderr)
        return 130
    return 0
