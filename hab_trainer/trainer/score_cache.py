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

    def lend(self, scored: Sequence[Trace], others: Iterable[Trace]) -> None:
        """Give each of `others` the scores of the same reply. A detailed one is never pruned, and gets blanks."""
        lenders = {trace.reply_key: trace for trace in scored}
        for other in (trace for trace in others if trace.key not in self):
            fisher = torch.zeros(len(other.input_ids))
            if lender := lenders.get(other.reply_key):
                own = self[lender.key]
                fisher[torch.from_numpy(other.is_reply)] = own.fisher[torch.from_numpy(lender.is_reply)]
                self[other.key] = Scores(fisher, own.perplexity.clone(), own.states.clone())
            else:
                steps, like = len(other.per_step()), self[scored[0].key].states
                self[other.key] = Scores(fisher, torch.ones(steps), like.new_zeros(steps, like.shape[1]))

    def save(self, folder: Path) -> None:
        tensors = {f"{key}.{name}": tensor for key, scores in self.items() for name, tensor in scores._asdict().items()}
        save_file(tensors, folder / _FILE)

    def load(self, folder: Path) -> None:
        tensors = load_file(folder / _FILE) if (folder / _FILE).exists() else {}
        for key in {name.partition(".")[0] for name in tensors}:
            self[key] = Scores(*(tensors[f"{key}.{name}"] for name in Scores._fields))
