"""One pass of the model, with the LM head run on target positions only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from trl.trainer.utils import pad

from hab_trainer.method.trace import IGNORED, Example


class Prediction(NamedTuple):
    nll: tuple[Tensor, ...]  # Per example: (targets,)
    hidden: tuple[Tensor, ...]  # Per example: (tokens, hidden size), the last layer's states.
    output: Any  # TRL's fused output, whose sequence is all the targets of the batch in a row.

    def by_example(self, per_target: Tensor) -> tuple[Tensor, ...]:
        return per_target.split([len(nll) for nll in self.nll])


def causal_lm(model: nn.Module) -> PreTrainedModel:
    """The transformers model inside any PEFT, DDP or DeepSpeed wrappers."""
    return next(module for module in model.modules() if isinstance(module, PreTrainedModel))


@dataclass(frozen=True)
class Predictor:
    """Runs batches of examples on a model that `SFTTrainer` has given its fused head. The fields are `SFTConfig`'s."""

    padding_free: bool = False
    pad_to_multiple_of: int | None = None
    router_aux_loss: bool = False

    def __call__(self, model: nn.Module, examples: Sequence[Example], score_ids: Tensor | None = None) -> Prediction:
        """Predict each example's targets and, if given, the tokens `score_ids` at the same positions."""
        lm = causal_lm(model)
        lengths = [len(example.input_ids) for example in examples]
        inputs = {name: tensor.to(lm.device) for name, tensor in self._inputs(examples, lengths).items()}
        row_width = inputs["input_ids"].shape[1]
        starts = np.cumsum([0, *lengths[:-1]]) if self.padding_free else np.arange(len(examples)) * row_width
        places = np.concatenate([start + example.positions for start, example in zip(starts, examples, strict=True)])
        targets = torch.from_numpy(np.concatenate([example.targets for example in examples])).to(lm.device)
        hidden: list[Tensor] = []

        def keep_target_positions(module: nn.Module, args: Any, output: Any) -> None:
            states = output.last_hidden_state.flatten(0, 1)
            hidden.extend(states[start : start + length] for start, length in zip(starts, lengths, strict=True))
            output.last_hidden_state = states[torch.from_numpy(places).to(states.device)][None]

        # TRL's fused head goes through the vocabulary in chunks, but on CPU it would score every position.
        with lm.base_model.register_forward_hook(keep_target_positions):
            output = model(
                **inputs,
                **({"output_router_logits": True} if self.router_aux_loss else {}),
                fused_lm_head=True,
                shift_labels=targets[None],
                score_ids=None if score_ids is None else score_ids.expand(1, len(targets), -1),
            )
        nll = (-output.log_probs[0]).split([len(example.targets) for example in examples])
        return Prediction(nll, tuple(hidden), output)

    def _inputs(self, examples: Sequence[Example], lengths: list[int]) -> dict[str, Tensor]:
        rows = {"input_ids": [torch.from_numpy(example.input_ids) for example in examples]}
        if self.padding_free:
            rows["position_ids"] = [torch.arange(length) for length in lengths]
            rows = {name: [torch.cat(tensors)] for name, tensors in rows.items()}
        elif self.router_aux_loss:
            # Only the experts' loss needs it: causal attention never looks at padding on the right.
            rows["attention_mask"] = [torch.ones(length, dtype=torch.long) for length in lengths]
        return {name: pad(tensors, pad_to_multiple_of=self.pad_to_multiple_of) for name, tensors in rows.items()}


@torch.no_grad()
def full_logits(model: nn.Module, examples: Sequence[Example]) -> dict[str, Tensor]:
    """`logits` and `labels` as `SFTTrainer` hands them to `compute_metrics`: position i predicts label i + 1."""
    input_ids = pad([torch.from_numpy(example.input_ids) for example in examples])
    labels = torch.full_like(input_ids, IGNORED)
    for row, example in zip(labels, examples, strict=True):
        followed = example.positions + 1 < len(row)
        row[example.positions[followed] + 1] = torch.from_numpy(example.targets[followed])
    device = causal_lm(model).device
    return {"logits": model(input_ids=input_ids.to(device), use_cache=False).logits, "labels": labels.to(device)}
