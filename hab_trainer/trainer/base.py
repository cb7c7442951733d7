"""What both trainers share. Every private hook of TRL and transformers that HAB overrides is in this file."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, ClassVar

import torch
from datasets import Dataset
from peft import PeftConfig, PeftModel
from torch import Tensor, nn
from torch.utils.data import RandomSampler
from transformers import (
    BitsAndBytesConfig,
    EvalPrediction,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    ProcessorMixin,
    TrainerCallback,
    TrainingArguments,
)
from transformers.trainer_pt_utils import LengthGroupedSampler
from transformers.trainer_utils import EvalLoopOutput
from trl import SFTTrainer
from trl.chat_template_utils import get_training_chat_template

from hab_trainer.data.training_record import TRAINED_TOKEN_COST, TrainingRecord, question_mark, questions_in
from hab_trainer.method.forward import Prediction, Predictor
from hab_trainer.method.loading import keep_differentiable
from hab_trainer.method.saved import SavedConfig
from hab_trainer.trainer.card import evaluation_rows, protect_readme, write_card
from hab_trainer.trainer.configs import HABConfig
from hab_trainer.trainer.refusals import refuse_unsupported
from hab_trainer.trainer.rows import Rows, collate, drop_unusable, first_row
from hab_trainer.trainer.sampler import SeededSampler, runs_of

Totals = defaultdict[str, float]
StateDict = dict[str, Tensor]


class HABTrainer(SFTTrainer):
    """An `SFTTrainer` whose loss is a mean over rows. The arguments are `SFTTrainer`'s."""

    config_class: ClassVar[type[HABConfig]]
    columns: ClassVar[list[str]]  # Those of a prepared row.
    copies = 1  # How many rows `prepare` makes of each.
    loss_is_scaled_for_ga = True
    _tag_names: ClassVar[list[str]] = ["trl", "hab"]

    def __init__(
        self,
        model: str | PreTrainedModel | PeftModel,
        args: TrainingArguments | None = None,
        data_collator: Callable[..., Any] | None = None,
        train_dataset: Rows | None = None,
        eval_dataset: Rows | dict[str, Rows] | None = None,
        processing_class: PreTrainedTokenizerBase | ProcessorMixin | None = None,
        compute_loss_func: Callable[..., Tensor] | None = None,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: tuple[torch.optim.Optimizer | None, torch.optim.lr_scheduler.LRScheduler | None] = (None, None),
        optimizer_cls_and_kwargs: tuple[type[torch.optim.Optimizer], dict[str, Any]] | None = None,
        preprocess_logits_for_metrics: Callable[[Tensor, Tensor], Tensor] | None = None,
        quantization_config: BitsAndBytesConfig | None = None,
        peft_config: PeftConfig | None = None,
        formatting_func: Callable[[dict[str, Any]], str] | None = None,
    ) -> None:
        self.base_model_name: str = model if isinstance(model, str) else model.config.name_or_path
        if args is None:
            suffix = self.config_class.__name__.removesuffix("Config")
            args = self.config_class(f"{self.base_model_name.rpartition('/')[2]}-{suffix}")
        args = self.config_class.adopt(args)
        peft_configs = [peft_config] if peft_config else list(getattr(model, "peft_config", {}).values())
        refuse_unsupported(args, data_collator, compute_loss_func, peft_configs)
        self.check(first_row(train_dataset, "train"), "train", args, formatting_func is not None)
        self.before_loading(args, train_dataset)
        # A streaming dataset may be too long to go through.
        known_rows = train_dataset.with_format(None) if isinstance(train_dataset, Dataset) else ()
        self._questions = {question_mark(question) for row in known_rows for question in questions_in(row)}
        args.ddp_find_unused_parameters = False
        # Rows that come tokenized are left so, but their steps must still be marked.
        args.dataset_kwargs = None
        if isinstance(model, str) and peft_config and args.bf16:
            # TRL would hold the frozen weights in fp32 and convert them in every pass.
            args.model_init_kwargs = {"dtype": torch.bfloat16, **(args.model_init_kwargs or {})}
        super().__init__(
            model,
            args,
            train_dataset=train_dataset,
            eval_dataset=eval_dataset,
            processing_class=processing_class,
            compute_metrics=compute_metrics,
            callbacks=callbacks,
            optimizers=optimizers,
            optimizer_cls_and_kwargs=optimizer_cls_and_kwargs,
            preprocess_logits_for_metrics=preprocess_logits_for_metrics,
            quantization_config=quantization_config,
            peft_config=peft_config,
            formatting_func=formatting_func,
        )
        keep_differentiable(self.model)
        self.data_collator = collate
        self.predictor = Predictor(args.padding_free, args.pad_to_multiple_of, self.aux_loss_enabled)
        self._totals: dict[bool, Totals] = {True: defaultdict(float), False: defaultdict(float)}
        self._checkpointing = False
        self._restored_step: int | None = None
        self.after_loading()

    # What each trainer fills in.

    def check(self, row: Mapping[str, Any], name: str, args: Any, formatted: bool) -> None:
        """Refuse a dataset that starts with this row, if it lacks a column."""
        raise NotImplementedError

    def before_loading(self, args: Any, train_dataset: Rows) -> None:
        raise NotImplementedError

    def prepare(self, dataset: Rows, name: str, args: Any, tokenize: Callable[[Rows], Rows]) -> Rows:
        """The dataset with exactly `columns`. `tokenize` is TRL's own preparation, without truncation."""
        raise NotImplementedError

    def after_loading(self) -> None:
        raise NotImplementedError

    def row_weights(self, inputs: StateDict) -> Tensor:
        """How much each row of a batch counts in the loss."""
        return torch.ones(len(inputs["input_ids"]))

    def summarise(self, totals: Totals) -> dict[str, float]:
        """The metrics to log, from the sums of what was given to `tally`."""
        raise NotImplementedError

    def saved_config(self, is_checkpoint: bool) -> SavedConfig:
        raise NotImplementedError

    def save_parts(self, folder: Path, state_dict: StateDict | None, is_checkpoint: bool) -> None:
        """Save what the model's own files leave out. `state_dict` holds the weights that DeepSpeed gathered."""

    def load_parts(self, folder: Path) -> None:
        """Restore what `save_parts` saved in a checkpoint."""

    def training_record(self) -> TrainingRecord:
        return TrainingRecord(sorted(self._questions), TRAINED_TOKEN_COST * self._total_train_tokens)

    def before_training(self) -> None:
        """Runs once the model is wrapped and any checkpoint is restored."""

    # What each trainer calls.

    @property
    def text_tokenizer(self) -> PreTrainedTokenizerBase:
        return self._tokenizer

    @property
    def formatting_func(self) -> Callable[[dict[str, Any]], str] | None:
        return self._formatting_func

    def mean_loss(self, losses: Tensor, weights: Tensor, prediction: Prediction, step_weight: Tensor | None) -> Tensor:
        """This batch's part of the weighted mean over all rows of the optimiser step, on all processes."""
        if self.aux_loss_enabled:
            self.tally(aux_loss=prediction.output.aux_loss.expand(len(losses)))
            losses = losses + self.router_aux_loss_coef * prediction.output.aux_loss
        weights, tokens = weights.to(losses.device), torch.tensor(list(map(len, prediction.hidden)))
        self.tally(loss=weights * losses, weight=weights, rows=torch.ones_like(losses), tokens=tokens)
        return (weights * losses).sum() / (weights.sum() if step_weight is None else step_weight)

    def tally(self, **per_row: Tensor) -> dict[str, float]:
        """Add values, one for each row of the batch, to what will be logged. Returns their sums over all processes."""
        values = torch.stack([value.detach().float().to(self.args.device) for value in per_row.values()], dim=1)
        if self.model.training:
            sums = self.accelerator.reduce(values.sum(0), "sum")
        else:
            # This leaves out the repeated rows that fill up the last batch.
            sums = self.accelerator.gather_for_metrics(values).sum(0)
        named = dict(zip(per_row, sums.tolist(), strict=True))
        for name, value in named.items():
            self._totals[self.model.training][name] += value
        if self.model.training:
            self._total_train_tokens += int(named.get("tokens", 0))
        return named

    # Public hooks.

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:
            logs.update(self._take_metrics(training=True))
        super().log(logs, start_time)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        self._totals[False].clear()
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if weight := self._totals[False].get("weight"):
            # Trainer's own mean lets in the repeated rows that fill up the last batch of several processes.
            output.metrics[f"{metric_key_prefix}_loss"] = self._totals[False]["loss"] / weight
        for name, value in self._take_metrics(training=False).items():
            output.metrics.setdefault(f"{metric_key_prefix}_{name}", value)
        return output

    def prediction_step(
        self, model: nn.Module, inputs: StateDict, prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        with torch.no_grad(), self.compute_loss_context_manager():
            result = self.compute_loss(model, self._prepare_inputs(inputs), return_outputs=not prediction_loss_only)
        return (result, None, None) if prediction_loss_only else (result[0], result[1]["logits"], result[1]["labels"])

    def get_test_dataloader(self, test_dataset: Rows) -> Any:
        prepared = self._prepare_dataset(
            test_dataset, self.processing_class, self.args, False, self._formatting_func, "test"
        )
        return super().get_test_dataloader(prepared)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        # On several processes, the epoch no longer reaches the sampler once batches are skipped.
        dataloader.set_epoch(int(self.state.epoch or 0))
        return super().get_resumed_dataloader(dataloader, num_batches)

    def create_model_card(
        self, model_name: str | None = None, dataset_name: str | None = None, tags: str | list[str] | None = None
    ) -> None:
        if self.is_world_process_zero():
            protect_readme(Path(self.args.output_dir))
            tags = [tags] if isinstance(tags, str) else tags or []
            self._write_card(Path(self.args.output_dir), title=model_name, dataset_name=dataset_name, tags=tags)

    # Private hooks.

    def _prepare_dataset(
        self,
        dataset: Rows,
        processing_class: Any,
        args: HABConfig,
        packing: bool,
        formatting_func: Any,
        dataset_name: str,
    ) -> Rows:
        row = first_row(dataset, dataset_name)
        if row.keys() == set(self.columns):
            return dataset
        self.check(row, dataset_name, args, formatting_func is not None)
        if self.chat_template is None and self._tokenizer.chat_template:
            # Some templates delete the reasoning of a finished turn. TRL has versions of those that keep it.
            with suppress(ValueError):
                self.chat_template: str | None = get_training_chat_template(self._tokenizer)
        untruncated = copy.copy(args)
        untruncated.max_length, untruncated.shuffle_dataset = None, False
        stock = super()._prepare_dataset

        def tokenize(rows: Rows) -> Rows:
            return stock(rows, processing_class, untruncated, False, formatting_func, dataset_name)

        plain = (
            dataset.with_format(None)
            if isinstance(dataset, Dataset) and dataset.format["type"] != "custom"
            else dataset
        )
        dataset = drop_unusable(self.prepare(plain, dataset_name, args, tokenize), dataset_name, args, self.copies)
        if args.shuffle_dataset and self.copies > 1 and isinstance(dataset, Dataset):
            runs = runs_of(len(dataset), self.copies)
            return dataset.select([row for run in Random(args.seed).sample(runs, len(runs)) for row in run])
        return dataset.shuffle(seed=args.seed) if args.shuffle_dataset else dataset

    def _set_signature_columns_if_needed(self) -> None:
        self._signature_columns = self.columns

    def _get_train_sampler(self, train_dataset: Dataset | None = None) -> torch.utils.data.Sampler | None:
        sampler = super()._get_train_sampler(train_dataset)
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        if isinstance(sampler, LengthGroupedSampler) or (isinstance(sampler, RandomSampler) and self.copies > 1):
            return SeededSampler(sampler, self.copies, seed)
        return sampler

    def _get_num_items_in_batch(self, batch_samples: list[StateDict], device: torch.device) -> Tensor:
        weight = torch.tensor(float(sum(self.row_weights(batch).sum() for batch in batch_samples)), device=device)
        # Gradients are averaged over the processes, so each divides by their mean weight.
        return self.accelerator.reduce(weight, "mean") if self.args.average_tokens_across_devices else weight

    def _prepare_for_training(self, max_steps: int, train_dataloader: Any, resume_from_checkpoint: str | None) -> Any:
        prepared = super()._prepare_for_training(max_steps, train_dataloader, resume_from_checkpoint)
        if resume_from_checkpoint:
            self.load_parts(Path(resume_from_checkpoint))
            spent = TrainingRecord.load(Path(resume_from_checkpoint)).tokens or 0
            self._total_train_tokens: int = spent // TRAINED_TOKEN_COST
        self._restored_step = None
        self.before_training()
        return prepared

    def _load_best_model(self) -> None:
        super()._load_best_model()
        self.load_parts(Path(self.state.best_model_checkpoint))
        self._restored_step = self.state.best_global_step

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        self._checkpointing = True
        try:
            super()._save_checkpoint(model, trial)
        finally:
            self._checkpointing = False

    def _save(self, output_dir: str | None = None, state_dict: StateDict | None = None) -> None:
        if self.args.should_save:
            protect_readme(Path(output_dir or self.args.output_dir))
        # Saving removes from its argument the weights that are not the model's own.
        super()._save(output_dir, copy.copy(state_dict))
        if self.args.should_save:
            self._save_beside_weights(Path(output_dir or self.args.output_dir), state_dict, self._checkpointing)
            if self._checkpointing and self.args.push_to_hub:
                # A push during training uploads the output folder, into which it copies the model's own files only.
                self._save_beside_weights(Path(self.args.output_dir), state_dict, is_checkpoint=False)

    def _save_beside_weights(self, folder: Path, state_dict: StateDict | None, is_checkpoint: bool) -> None:
        # First, as PEFT has just left a card here that would pass for the user's.
        self._write_card(folder)
        self.save_parts(folder, state_dict, is_checkpoint)
        # A checkpoint may be uploaded whole, so it gets the count that resuming needs, and no questions.
        so_far = TrainingRecord(tokens=TRAINED_TOKEN_COST * self._total_train_tokens)
        (so_far if is_checkpoint else self.training_record()).save(folder)
        self.saved_config(is_checkpoint).save(folder)

    def _write_card(self, folder: Path, **details: Any) -> None:
        results = evaluation_rows(self.state.log_history, self._restored_step or self.state.global_step)
        config = self.saved_config(is_checkpoint=False)
        write_card(folder, config, isinstance(self.model, PeftModel), self.hub_model_id, results, **details)

    def _take_metrics(self, training: bool) -> dict[str, float]:
        totals, self._totals[training] = self._totals[training], defaultdict(float)
        if not totals:
            return {}
        aux = {"aux_loss": totals["aux_loss"] / totals["rows"]} if self.aux_loss_enabled else {}
        return self.summarise(totals) | aux | {"num_tokens": self._total_train_tokens}


def keep_out_of_saves(model: nn.Module, keys: list[str]) -> None:
    """Make `save_pretrained` of a whole model leave these weights out. That of an adapter does so anyway."""
    if isinstance(model, PreTrainedModel):
        model._keys_to_ignore_on_save = {*(model._keys_to_ignore_on_save or ()), *keys}
