#!/usr/bin/env bash
# Everything that only a GPU can show, most telling first. It needs no network and no models.
# The argument `random-tiny` rehearses it on a CPU.
set -uo pipefail
cd "$(dirname "$0")/.."
PYTHON=${PYTHON:-python}
# On a GPU transformers would fetch kernels from the Hub.
export USE_HUB_KERNELS=${USE_HUB_KERNELS:-NO}
failed=0
check() { echo "== $*"; "$PYTHON" "$@" || failed=1; }

"$PYTHON" -c 'import torch; print("Device:", torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU, so this is a rehearsal")'
check -m pytest -q tests/trainer/test_precision.py
check -m benchmarks.speed offline --models "${1:-random-7b}"
check -m pytest -q tests/trainer/test_distributed.py -k one_rank
exit $failed
