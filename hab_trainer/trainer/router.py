"""Stage 1: learn how many steps a problem needs."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, ClassVar

import torch
from datasets import Dataset
from torch import Tensor, nn

from hab_trainer.errors import InputError
from hab_trainer.method.loading import require_chat_template
from hab_trainer.method.losses import balancing_weights, depth_loss
from hab_trainer.method.routing import confusion_metrics, depth_logits, depth_token_ids, encode_questions
from hab_trainer.method.saved import SavedConfig
from hab_trainer.text.depth import DEPTHS, DepthScheme
from hab_trainer.trainer.base import HABTrainer, Totals
from hab_trainer.trainer.configs import RouterConfig
from hab_trainer.trainer.rows import Rows, first_row, unpad

_OUTCOMES = list(product(range(len(DEPTHS)), repeat=2))


class RouterTrainer(HABTrainer):
    """Trains a causal LM to answer "short", "medium" or "long" (Eq. 1). The arguments are `SFTTrainer`'s.

    Rows need a `prompt` (the question, as text or as a chat) and a `depth` (a name above, or 0, 1 or 2).
    """

    args: RouterConfig
    config_class = RouterConfig
    columns: ClassVar[list[str]] = ["input_ids", "depth"]

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        logits, prediction = depth_logits(model, unpad(inputs, "input_ids"), self.depth_tokens, self.predictor)
        depths = inputs["depth"].to(logits.device)
        losses = depth_loss(logits, depths, self.class_weights.to(logits.device), self.args.label_smoothing_factor)
        if self.args.loss_type == "dft":
            losses = losses * logits.detach().softmax(1).gather(1, depths[:, None])[:, 0]
        guesses = logits.argmax(1)
        self.tally(**{f"{true} as {guess}": (depths == true) & (guesses == guess) for true, guess in _OUTCOMES})
        loss = self.mean_loss(losses, self.row_weights(inputs), prediction, num_items_in_batch)
        return (loss, {"logits": logits, "labels": depths}) if return_outputs else loss

    def summarise(self, totals: Totals) -> dict[str, float]:
        counts = torch.tensor([totals[f"{true} as {guess}"] for true, guess in _OUTCOMES])
        return confusion_metrics(counts.view(len(DEPTHS), len(DEPTHS)))

    def check(self, row: Mapping[str, Any], name: str, args: RouterConfig, formatted: bool) -> None:
        if "depth" not in row or not (formatted or "prompt" in row or row.keys() == set(self.columns)):
            raise InputError(
                f'The {name} dataset has the columns {", ".join(map(repr, row))}. It needs "prompt" and "depth", '
                "which `prepare_router_dataset` makes."
            )

    def before_loading(self, args: RouterConfig, train_dataset: Rows) -> None:
        labelled_with = first_row(train_dataset, "train").get("depth_scheme")
        self.scheme = DepthScheme.parse(args.depth_scheme or labelled_with or "math")
        if labelled_with and DepthScheme.parse(labelled_with) != self.scheme:
            raise InputError(f"`depth_scheme` is {self.scheme}, but the dataset was labelled with {labelled_with}.")
        self.class_weights = torch.ones(len(DEPTHS))
        if args.balance_classes:
            if not isinstance(train_dataset, Dataset):
                raise InputError("`balance_classes` cannot count the depths of a streaming dataset. Set it to False.")
            depths = train_dataset.with_format(None)["depth"]
            counts = Counter(_depth_index(depth, "train", index) for index, depth in enumerate(depths))
            self.class_weights = balancing_weights(torch.tensor([counts[depth] for depth in range(len(DEPTHS))]))

    def prepare(self, dataset: Rows, name: str, args: RouterConfig, tokenize: Callable[[Rows], Rows]) -> Rows:
        tokenizer, formatting_func = self.text_tokenizer, self.formatting_func
        require_chat_template(tokenizer)

        def encode(row: dict[str, Any], index: int) -> dict[str, Any]:
            question = formatting_func(row) if formatting_func else row["prompt"]
            if isinstance(question, list):
                question = next((turn["content"] for turn in reversed(question) if turn["role"] == "user"), None)
            if not isinstance(question, str) or not question.strip():
                raise InputError(f'The {name} dataset, row {index + 1}: "prompt" holds no question.')
            input_ids = encode_questions(tokenizer, [question.strip()])[0]
            return {"input_ids": input_ids, "index_of_depth": _depth_index(row["depth"], name, index)}

        label = {"desc": f"Tokenizing {name} dataset"} if isinstance(dataset, Dataset) else {}
        encoded = dataset.map(encode, with_indices=True, **label).select_columns(["input_ids", "index_of_depth"])
        return encoded.rename_column("index_of_depth", "depth")

    def after_loading(self) -> None:
        self.depth_tokens = depth_token_ids(self.text_tokenizer)

    def saved_config(self, is_checkpoint: bool) -> SavedConfig:
        return SavedConfig("router", self.base_model_name, str(self.scheme))


def _depth_index(depth: Any, name: str, index: int) -> int:
    for number, known in enumerate(DEPTHS):
        if str(depth).strip().lower() in (known, str(number)):
            return number
    raise InputError(f'The {name} dataset, row {index + 1}: "depth" is {depth!r}. Use {", ".join(DEPTHS)}, or 0, 1, 2.')
