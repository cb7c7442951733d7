"""Real child processes, alone or as two ranks on loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_DISABLE_TELEMETRY": "1"}
# The first DeepSpeed run compiles an extension.
TIME_OUT = 900


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ranks(count):
    address = ["--master_addr", "127.0.0.1", "--master_port", free_port()]
    return ["-m", "torch.distributed.run", "--nproc_per_node", count, *address]


def python(*words, status=0, cwd=None, **variables):
    """Run Python with these arguments, and return its output. A variable that is None is unset."""
    # DeepSpeed looks for ninja on the path.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    merged = os.environ | ENVIRONMENT | {"PATH": path} | variables
    environment = {name: value for name, value in merged.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, words)]
    with subprocess.Popen(command, env=environment, cwd=cwd, start_new_session=True, **pipes) as process:
        try:
            out, error = process.communicate(timeout=TIME_OUT)
        except subprocess.TimeoutExpired:
            # The launcher stops its ranks only if it is asked politely.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
    assert process.returncode == status, f"{out[-2000:]}\n{error[-8000:]}"
    return out
