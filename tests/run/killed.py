"""`hab`, killed outright the nth time that it starts a matching file or a Stage 2 step. Usage: PATTERN N WORDS..."""

import os
import re
import signal
import sys

from hab_trainer import BudgetTrainer
from hab_trainer.cli.main import main

pattern, countdown = re.compile(sys.argv[1]), iter(range(int(sys.argv[2]) - 1, -1, -1))
training_step = BudgetTrainer.training_step


def on_open(event, args):
    if event == "open" and "w" in str(args[1]) and pattern.search(str(args[0])) and next(countdown) == 0:
        # The file is left as a kill in mid-write would leave it.
        os.write(os.open(args[0], os.O_CREAT | os.O_TRUNC | os.O_WRONLY), b'{"ha')
        os.kill(os.getpid(), signal.SIGKILL)


def on_step(*args):
    if pattern.pattern == "STEP" and next(countdown) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return training_step(*args)


sys.addaudithook(on_open)
BudgetTrainer.training_step = on_step
sys.exit(main(sys.argv[3:]))
