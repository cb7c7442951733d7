"""Scores that are computed once, before training."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from safetensors.torch import load_file, save_file
from tqdm.auto import tqdm

from hab_trainer.method.scoring import Scores
from hab_trainer.method.trace import Trace

_FILE = "scores.safetensors"


class ScoreCache(dict[str, Scores]):
    """Scores by `Trace.key`, held on the CPU."""

    def fill(
        self,
        traces: Iterable[Trace],
        score: Callable[[Sequence[Trace]], list[Scores]],
        batch_size: int,
        accelerator: Accelerator,
        show_progress: bool,
    ) -> None:
        """Score the traces that are missing, each process a share of them."""
        unscored = {trace.key: trace for trace in traces if trace.key not in self}
        # Like lengths need little padding, and with the longest first a lack of memory shows at once.
        missing = sorted(unscored.values(), key=lambda trace: -len(trace.input_ids))
        batches = [missing[start : start + batch_size] for start in range(0, len(missing), batch_size)]
        # ZeRO-3 hangs unless every rank runs as many passes.
        batches += [missing[-1:]] * (-len(batches) % accelerator.num_processes)
        ours = batches[accelerator.process_index :: accelerator.num_processes]
        scored = [
            (trace.key, Scores(*(tensor.cpu() for tensor in scores)))
            for batch in tqdm(ours, desc="Scoring", disable=not (ours and show_progress))
            for trace, scores in zip(batch, score(batch), strict=True)
        ]
        self.update(gather_object(scored))

    def fill_blank(self, traces: Iterable[Trace], hidden_size: int) -> None:
        """For traces that are never pruned, and so are not worth a pass."""
        for trace in traces:
            steps = len(trace.per_step())
            blank = Scores(torch.zeros(len(trace.input_ids)), torch.ones(steps), torch.zeros(steps, hidden_size))
            self.setdefault(trace.key, blank)

    def save(self, folder: Path) -> None:
        tensors = {f"{key}.{name}": tensor for key, scores in self.items() for name, tensor in scores._asdict().items()}
        save_file(tensors, folder / _FILE)

    def load(self, folder: Path) -> None:
        tensors = load_file(folder / _FILE) if (folder / _FILE).exists() else {}
        for key in {name.partition(".")[0] for name in tensors}:
            self[key] = Scores(*(tensors[f"{key}.{name}"] for name in Scores._fields))
