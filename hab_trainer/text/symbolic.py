"""Compare two LaTeX values in a process of their own.

SymPy can run for ever on a short answer, and only a process can be stopped from any thread. This file is also that
process's script.
"""

import atexit
import faulthandler
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress

SECONDS = 5

_lock = threading.Lock()
# By process id, as a forked child must not share its parent's pipes.
_workers: dict[int, subprocess.Popen[str]] = {}


def symbolically_equal(gold: str, predicted: str) -> bool:
    """False if that is not shown within `SECONDS`."""
    with _lock:
        # It is put back only once it has answered, so an interruption leaves no stale answer for the next call.
        worker = _workers.pop(os.getpid(), None)
        if worker is None or worker.poll() is not None:
            worker = _start()
        assert worker.stdout
        print(json.dumps([gold, predicted]), file=worker.stdin, flush=True)
        if verdict := worker.stdout.readline():
            _workers[os.getpid()] = worker
        else:
            worker.communicate()
        return verdict == "True\n"


def _start() -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    # In a session of its own, it does not get the Ctrl-C that a notebook survives.
    worker = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=pipe, stdout=pipe, text=True, start_new_session=True
    )
    if not (worker.stdout and worker.stdout.readline()):
        raise RuntimeError("math-verify did not start, so LaTeX answers cannot be graded. Its error is above.")
    return worker


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.kill()
        worker.communicate()


def _serve() -> None:
    import logging

    from math_verify import parse, verify

    def compare(gold: str, predicted: str) -> bool:
        parsed = (parse(rf"\boxed{{{text}}}", parsing_timeout=None) for text in (gold, predicted))
        return bool(verify(*parsed, timeout_seconds=None))

    logging.disable()
    # The first comparison builds the parser, which must not count against an answer.
    print(compare(r"\sqrt{x}", r"\frac{1}{2}"), flush=True)
    with open(os.devnull, "w") as nowhere, suppress(BrokenPipeError):  # noqa: PTH123
        for line in sys.stdin:
            # This watchdog needs no signal and no GIL, and works even if the parent is gone.
            faulthandler.dump_traceback_later(SECONDS, exit=True, file=nowhere)
            equal = compare(*json.loads(line))
            faulthandler.cancel_dump_traceback_later()
            print(equal, flush=True)


if __name__ == "__main__":
    _serve()
