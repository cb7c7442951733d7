"""Step perplexities (Eq. 2), step states and Fisher scores (Eq. 10) from one forward and one backward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hab_trainer.method.forward import Predictor, causal_lm
from hab_trainer.method.trace import Trace
from hab_trainer.storage import fingerprint


class Scores(NamedTuple):
    fisher: Tensor  # (tokens,)
    perplexity: Tensor  # (steps,)
    states: Tensor  # (steps, hidden size): the mean last hidden state over each step's tokens.


def score_traces(
    model: nn.Module, traces: Sequence[Trace], predict: Predictor, keep_graph: bool = False
) -> list[Scores]:
    """Score unpruned traces. With `keep_graph` a loss on the states reaches the model's weights.

    `model` must not be a DDP or DeepSpeed wrapper: those take every backward pass for a training step.
    """
    embeddings: list[Tensor] = []

    def watch(module: nn.Module, args: Any, output: Tensor) -> Tensor:
        embeddings.append(output.requires_grad_())
        # Some models scale their embeddings in place, which a leaf forbids.
        return output.clone()

    with torch.enable_grad(), _without_dropout(model):
        with causal_lm(model).get_input_embeddings().register_forward_hook(watch):
            prediction = predict(model, [trace.unpruned() for trace in traces])
        (gradient,) = torch.autograd.grad(torch.cat(prediction.nll).sum(), embeddings, retain_graph=keep_graph)
    fisher = gradient.float().square().sum(-1).cpu()
    lengths = [len(trace.input_ids) for trace in traces]
    rows = fisher[0, : sum(lengths)].split(lengths) if predict.padding_free else fisher.unbind()

    scores = []
    for trace, row, nll, hidden in zip(traces, rows, prediction.nll, prediction.hidden, strict=True):
        reply_states = hidden[torch.from_numpy(trace.is_reply).to(hidden.device)]
        states = _step_means(reply_states if keep_graph else reply_states.detach(), trace).to(hidden.dtype)
        perplexity = _step_means(nll.detach()[:, None], trace)[:, 0].exp()
        scores.append(Scores(row[: len(trace.input_ids)].clone(), perplexity, states))
    return scores


def with_random_scores(scores: Scores, trace: Trace, seed: int) -> Scores:
    """For the ablation. A trace gets the same draws in any batch and on any process."""
    generator = torch.Generator().manual_seed(int(fingerprint(seed, trace.key), 16))
    return scores._replace(fisher=torch.rand(len(scores.fisher), generator=generator))


def _step_means(values: Tensor, trace: Trace) -> Tensor:
    steps = torch.from_numpy(trace.step[trace.is_reply]).to(values.device)
    lengths = steps.bincount()
    sums = values.new_zeros(len(lengths), values.shape[1], dtype=torch.float32).index_add(0, steps, values.float())
    return sums / lengths[:, None]


@contextmanager
def _without_dropout(root: nn.Module) -> Iterator[None]:
    """Evaluation mode, except that activation checkpointing stays on: long traces cannot do without it."""
    modes = {module: module.training for module in root.modules()}
    checkpointers: dict[Any, Callable[..., Any]] = {
        module: vars(module)["_gradient_checkpointing_func"]
        for module in modes
        if getattr(module, "gradient_checkpointing", False)
    }
    # transformers picks its kernels by the mode, and those that `eval` brings in may have no backward pass.
    root.train()
    for module in modes:
        module.training = False
    for layer in checkpointers:
        layer.training = True
        # The reentrant kind forbids autograd.grad. A replay may come after this block, and must lack dropout too.
        contexts = partial(lambda layer: (nullcontext(), _Replay(layer)), layer)
        layer._gradient_checkpointing_func = partial(checkpoint, use_reentrant=False, context_fn=contexts)
    try:
        yield
    finally:
        root.train(modes[root])
        for module, training in modes.items():
            module.training = training
        for layer, checkpointer in checkpointers.items():
            layer._gradient_checkpointing_func = checkpointer


class _Replay:
    """`_without_dropout` as a context that can be entered once for each backward pass."""

    def __init__(self, layer: nn.Module) -> None:
        self.layer = layer

    def __enter__(self) -> None:
        self._context = _without_dropout(self.layer)
        self._context.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._context.__exit__(None, None, None)
