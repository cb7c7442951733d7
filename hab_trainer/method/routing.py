"""Predict a question's depth from the next-token scores of "short", "medium" and "long"."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hab_trainer.errors import InputError
from hab_trainer.method.cohort import Cohort
from hab_trainer.method.forward import Prediction, Predictor
from hab_trainer.method.generation import encode_prompts
from hab_trainer.method.memory import cache_room, rows_that_fit
from hab_trainer.method.trace import Example
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.prompts import ROUTING, build_prompt


def encode_questions(tokenizer: PreTrainedTokenizerBase, questions: Sequence[str]) -> list[list[int]]:
    return encode_prompts(tokenizer, [build_prompt(question, ROUTING) for question in questions])


def depth_token_ids(tokenizer: PreTrainedTokenizerBase) -> Tensor:
    """The first token of each depth's name."""
    ids = [tokenizer.encode(depth, add_special_tokens=False)[0] for depth in DEPTHS]
    if len(set(ids)) < len(DEPTHS):
        raise InputError(f"The router needs a tokenizer in which {', '.join(DEPTHS)} start with different tokens.")
    return torch.tensor(ids)


def depth_logits(
    model: nn.Module, prompts: Sequence[Sequence[int]], depth_tokens: Tensor, predict: Predictor
) -> tuple[Tensor, Prediction]:
    """(batch, 3) scores of the depths after each prompt, and the pass that gave them."""
    unused = np.zeros(1, dtype=np.int64)
    examples = [Example(np.array(prompt), np.array([len(prompt) - 1]), unused, unused) for prompt in prompts]
    prediction = predict(model, examples, score_ids=depth_tokens)
    return prediction.output.score_log_probs[0], prediction


def confusion_metrics(confusion: Tensor) -> dict[str, float]:
    """Accuracy, macro-F1 and class shares from counts indexed by (true depth, predicted depth)."""
    hits, actual, predicted, total = confusion.diag(), confusion.sum(1), confusion.sum(0), confusion.sum()
    occurs = actual + predicted > 0
    return {
        "accuracy": float(hits.sum() / total),
        "majority_accuracy": float(actual.max() / total),
        "macro_f1": float((2 * hits / (actual + predicted))[occurs].mean()),
        **{f"predicted_{depth}": float(count / total) for depth, count in zip(DEPTHS, predicted, strict=True)},
    }


@torch.inference_mode()
def predict_depths(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, questions: Sequence[str], batch_size: int = 64
) -> list[str]:
    prompts, depth_tokens = encode_questions(tokenizer, questions), depth_token_ids(tokenizer)
    order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
    depths: dict[int, int] = {}
    room = cache_room(model, len(prompts))
    while batch := order[len(depths) : len(depths) + batch_size]:
        batch = batch[: rows_that_fit([len(prompts[index]) for index in batch], room)]
        logits = Cohort(model, [prompts[index] for index in batch], [1] * len(batch)).logits
        depths.update(zip(batch, logits[:, depth_tokens].argmax(1).tolist(), strict=True))
    return [DEPTHS[depths[index]] for index in range(len(prompts))]
