"""Stage 2: learn how much of each step to keep, and train the model on what is kept."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from hab_trainer.data.training_record import TRAINED_TOKEN_COST, TrainingRecord
from hab_trainer.errors import InputError
from hab_trainer.method import losses
from hab_trainer.method.batch import Batch, Pruned, Pruner
from hab_trainer.method.budgeter import Budgeter
from hab_trainer.method.controller import RetentionController
from hab_trainer.method.forward import Prediction, full_logits
from hab_trainer.method.probe import Probe, probe_slope
from hab_trainer.method.pruning import protected_tokens
from hab_trainer.method.saved import BUDGETER_FILE, CONTROLLER_FILE, SavedConfig
from hab_trainer.method.scoring import Scores, score_traces, with_random_scores
from hab_trainer.method.splicing import Splicer
from hab_trainer.method.trace import TRACE_COLUMNS, Trace
from hab_trainer.storage import read_json, write_json
from hab_trainer.text.effort import LINES, rows_per_trace
from hab_trainer.trainer.base import HABTrainer, StateDict, Totals, keep_out_of_saves
from hab_trainer.trainer.configs import BudgetConfig
from hab_trainer.trainer.forks import FORK_WEIGHT, OtherEfforts, fork_loss
from hab_trainer.trainer.optimizer import separate_group
from hab_trainer.trainer.rows import Rows, unpad
from hab_trainer.trainer.score_cache import ScoreCache
from hab_trainer.trainer.stage_one import SavedRouter
from hab_trainer.trainer.traces import BUDGET_COLUMNS, check_trace_columns, prepare_traces

logger = logging.getLogger(__name__)

# One example's slope is noisy. Below the floor both losses would push retention down; above the cap neither would.
SLOPE_BOUNDS = (0.1, 2.0)
# Each logged metric is the ratio of two tallies.
_METRICS = {
    **{name: (name, "weight") for name in ("quality_loss", "efficiency_loss", "pareto_loss", "ranking_loss")},
    "slope": ("slope", "probed_rows"),
    "efficiency_weight": ("efficiency_weight", "rows"),
    "retention_asked": ("asked", "total"),
    "retention_reached": ("kept", "total"),
    "protected_share": ("protected", "total"),
    "ranking_accuracy": ("ordered_pairs", "pairs"),
    "entropy": ("entropy", "targets"),
    "mean_token_accuracy": ("is_top1", "targets"),
}


class BudgetTrainer(HABTrainer):
    """Trains a model on its replies with the dispensable text pruned (Eq. 2-10). The arguments are `SFTTrainer`'s.

    Rows are TRL's `prompt`/`completion` or `messages`. Only assistant turns are pruned and trained on.
    """

    args: BudgetConfig
    config_class = BudgetConfig
    columns = BUDGET_COLUMNS

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        args = self.args
        batch = self.scored(_traces_in(inputs))

        difficulty, retention = self.allocate(batch, inputs["restored"])
        row_weights, is_low = self.row_weights(inputs), inputs["restored"] == 0
        pruned = self.pruner(batch, retention)
        quality, prediction = self.quality_loss(model, pruned)
        if self._other_efforts and self.model.training:
            others = self._pruned_afresh(self._other_efforts(batch.traces))
            at_fork = fork_loss(prediction.nll, pruned.examples, others.examples).to(args.device)
            quality = quality + FORK_WEIGHT * at_fork / row_weights
        probe = self.probe(batch, retention - args.probe_delta * is_low[:, None], pruned, prediction)
        slope = probe.slope.clamp(*SLOPE_BOUNDS) if args.slope_estimate == "shared" else probe.slope
        if args.straight_through:
            quality = losses.straight_through(quality, retention, slope, probe.step_shares)
        weight = self.efficiency_weight(slope)
        efficiency = losses.efficiency_loss(retention, batch.mask)
        pareto = losses.pareto_loss(quality, efficiency, weight)
        ranking = losses.ranking_loss(difficulty, batch.perplexity, batch.mask, args.margin, args.pair_epsilon)
        joint = args.ranking_weight * ranking + args.pareto_weight * pareto
        loss = self.mean_loss(joint, row_weights, prediction, num_items_in_batch)

        self.tally(
            quality_loss=row_weights * quality,
            efficiency_loss=row_weights * efficiency,
            pareto_loss=row_weights * pareto,
            ranking_loss=row_weights * ranking,
            slope=probe.slope,
            probed_rows=probe.measured,
            efficiency_weight=weight,
        )
        self._count_tokens(batch, difficulty, retention, is_low, pruned, prediction)
        return (loss, full_logits(model, pruned.examples)) if return_outputs else loss

    def row_weights(self, inputs: StateDict) -> Tensor:
        return inputs["weight"]

    def allocate(self, batch: Batch, restored: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's difficulty and retention."""
        difficulty = self.budgeter.head(batch.states, batch.mask)
        retention = self.budgeter.allocator(difficulty * (self.args.allocation == "learned"))
        return difficulty, losses.at_effort(self.controller.correct(retention), restored)

    def scored(self, traces: Sequence[Trace]) -> Batch:
        """The traces with their stored scores or, if any process lacks some, with fresh ones."""
        stored = [self.scores[trace.key] for trace in traces if trace.key in self.scores]
        unscored = torch.tensor(len(traces) - len(stored), device=self.args.device)
        if not self.accelerator.reduce(unscored, "sum"):
            return Batch(traces, stored, self.args.device)
        keep_graph = self.args.fisher_refresh == "step" and torch.is_grad_enabled()
        return Batch(traces, self._score(traces, keep_graph), self.args.device)

    def quality_loss(self, model: nn.Module, pruned: Pruned) -> tuple[Tensor, Prediction]:
        smoothing = self.args.label_smoothing_factor if self.args.loss_type == "nll" else 0
        vocabulary = torch.arange(self.model.config.get_text_config().vocab_size) if smoothing else None
        prediction = self.predictor(model, pruned.examples, score_ids=vocabulary)
        per_token = torch.cat(prediction.nll)
        if smoothing:
            per_token = (1 - smoothing) * per_token - smoothing * prediction.output.score_log_probs[0].mean(-1)
        if self.args.loss_type == "dft":
            per_token = per_token * (-per_token).exp().detach()
        quality = losses.quality_loss(prediction.by_example(per_token), self.args.quality_reduction)
        return quality.to(self.args.device), prediction

    def probe(self, batch: Batch, tighter: Tensor, pruned: Pruned, prediction: Prediction) -> Probe:
        args = self.args
        return probe_slope(
            partial(self.predictor, self.model),
            batch,
            pruned,
            prediction.nll,
            tighter=self.pruner(batch, tighter.clamp(min=0), among=pruned),
            reduction=args.quality_reduction,
            literal_delta=args.probe_delta if args.slope_estimate == "literal" else None,
            always_predict=self.is_deepspeed_enabled,
        )

    def efficiency_weight(self, slope: Tensor) -> Tensor:
        args = self.args
        if args.fixed_efficiency_weight is not None:
            return torch.full_like(slope, args.fixed_efficiency_weight)
        # Evaluation leaves the steering out of b', so that its losses can be compared across a run.
        bias = args.efficiency_bias + (self.controller.bias if self.model.training else 0)
        return losses.efficiency_weight(slope, args.slope_sharpness, bias)

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        if self.accelerator.sync_gradients:
            self.controller.update(*(self._step_counts.pop(name) for name in ("kept", "protected", "total")))
        return loss

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        optimizer = super().create_optimizer(model)
        rate = self.args.budgeter_learning_rate
        rate = self.args.learning_rate if rate is None else rate
        separate_group(optimizer, self.lr_scheduler, list(self.budgeter.parameters()), rate)
        return optimizer

    def summarise(self, totals: Totals) -> dict[str, float]:
        return {name: totals[part] / totals[whole] for name, (part, whole) in _METRICS.items() if totals[whole]}

    def check(self, row: Mapping[str, Any], name: str, args: BudgetConfig, formatted: bool) -> None:
        check_trace_columns(row, name, args, formatted)

    def before_loading(self, args: BudgetConfig, train_dataset: Rows) -> None:
        if args.start_from_router and not args.router:
            raise InputError("`start_from_router` needs a `router`.")
        self.router = SavedRouter(args) if args.router else None
        self.copies = rows_per_trace(args.effort)
        if args.fisher_refresh == "step":
            # Two passes reach each weight, and the reentrant kind would hand DDP their gradients one at a time.
            options = {**(args.activation_checkpointing_kwargs or {}), "use_reentrant": False}
            args.activation_checkpointing_kwargs = args.gradient_checkpointing_kwargs = options

    def prepare(self, dataset: Rows, name: str, args: BudgetConfig, tokenize: Callable[[Rows], Rows]) -> Rows:
        scheme = self.router.scheme if self.router else None
        return prepare_traces(dataset, name, args, self.text_tokenizer, scheme, tokenize, bool(self.formatting_func))

    def after_loading(self) -> None:
        args = self.args
        if self.router and args.start_from_router:
            self.router.copy_weights_to(self.model)
        hidden_size = self.model.get_output_embeddings().in_features
        self.budgeter = Budgeter(hidden_size, args.target_retention or 0.5).to(args.device)
        # As a part of the model it is clipped, synchronised and sharded with the rest.
        self.model.add_module("budgeter", self.budgeter)
        keep_out_of_saves(self.model, list(self.budgeter.state_dict(prefix="budgeter.")))
        self.controller = RetentionController(args.target_retention)
        self.pruner = Pruner(Splicer(self.text_tokenizer), args.pruning_unit, args.quality_targets == "original")
        self.scores = ScoreCache()
        self._other_efforts: OtherEfforts | None = None
        self._step_counts: dict[str, float] = {}

    def before_training(self) -> None:
        args = self.args
        self._warn_if_out_of_reach()
        if args.fisher_refresh == "once":
            held_out = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
            datasets = (self.train_dataset, *held_out)
            pruned = [trace for dataset in datasets for trace in _traces_of(dataset, _is_pruned)]
            batch_size, show = args.per_device_train_batch_size, self.is_world_process_zero() and not args.disable_tqdm
            self.scores.fill(pruned, self._score, batch_size, self.accelerator, show)
            if args.effort:
                whole = (trace for dataset in datasets for trace in _traces_of(dataset, _is_whole))
                self.scores.fill_blank(whole, self.model.get_output_embeddings().in_features)
                if isinstance(self.train_dataset, Dataset):
                    self._other_efforts = OtherEfforts(self.train_dataset)

    def saved_config(self, is_checkpoint: bool) -> SavedConfig:
        scheme = str(self.router.scheme) if self.router and not is_checkpoint else None
        effort = self.args.effort
        return SavedConfig("budget", self.base_model_name, scheme, effort, LINES if effort else None)

    def training_record(self) -> TrainingRecord:
        own, router = super().training_record(), TrainingRecord.load(self.router.folder) if self.router else None
        once = self.args.fisher_refresh == "once"
        traces = _traces_of(self.train_dataset, lambda restored: not once or _is_pruned(restored))
        scored = sum(len(trace.input_ids) for trace in traces) * (1 if once else math.ceil(self.state.epoch or 0))
        tokens = (own.tokens or 0) + TRAINED_TOKEN_COST * scored + ((router.tokens or 0) if router else 0)
        pruning = {
            name: getattr(self.args, name) for name in ("pruning_unit", "prune_reply", "token_scores", "allocation")
        }
        # If this stage's questions are unknown, the router's alone would pass for all.
        questions = {*own.questions, *(router.questions if router and own.questions else ())}
        return TrainingRecord(sorted(questions), tokens, pruning)

    def save_parts(self, folder: Path, state_dict: StateDict | None, is_checkpoint: bool) -> None:
        weights = self.budgeter.state_dict()
        save_file(
            {name: (state_dict or {}).get(f"budgeter.{name}", own) for name, own in weights.items()},
            folder / BUDGETER_FILE,
        )
        write_json(folder / CONTROLLER_FILE, asdict(self.controller))
        if is_checkpoint and not self.args.save_only_model:
            self.scores.save(folder)
        # Resuming would load a router in a checkpoint as one more adapter to train.
        if self.router and not is_checkpoint:
            self.router.save_into(folder)

    def load_parts(self, folder: Path) -> None:
        if not (folder / BUDGETER_FILE).exists():
            raise InputError(f"{folder} is no checkpoint of `BudgetTrainer`: it has no {BUDGETER_FILE}.")
        # DeepSpeed restores all weights from its own files.
        if not self.is_deepspeed_enabled:
            self.budgeter.load_state_dict(load_file(folder / BUDGETER_FILE))
        saved = RetentionController(**read_json(folder / CONTROLLER_FILE))
        self.controller = replace(saved, target=self.args.target_retention)
        if self.args.fisher_refresh == "once":
            self.scores.load(folder)

    def _score(self, traces: Sequence[Trace], keep_graph: bool = False) -> list[Scores]:
        scores = score_traces(self.model, traces, self.predictor, keep_graph)
        if self.args.token_scores == "random":
            return [with_random_scores(*scored, self.args.seed) for scored in zip(scores, traces, strict=True)]
        return scores

    @torch.no_grad()
    def _pruned_afresh(self, rows: Sequence[Mapping[str, Any]]) -> Pruned:
        """Rows from outside the batch, as this step would prune them."""
        traces, device = list(map(Trace.from_row, rows)), self.args.device
        batch = Batch(traces, [self.scores[trace.key] for trace in traces], device)
        _, retention = self.allocate(batch, torch.tensor([row["restored"] for row in rows], device=device))
        return self.pruner(batch, retention)

    def _count_tokens(
        self,
        batch: Batch,
        difficulty: Tensor,
        retention: Tensor,
        is_low: Tensor,
        pruned: Pruned,
        prediction: Prediction,
    ) -> None:
        """The target is for low effort, so only such rows count towards the retention."""
        ordered_pairs, pairs = losses.ranking_hits(difficulty, batch.perplexity, batch.mask)
        sums = self.tally(
            total=is_low * batch.lengths.sum(1),
            asked=is_low * (batch.lengths * retention).sum(1),
            kept=is_low * batch.count(pruned.keep),
            protected=is_low * self.pruner.protected(batch),
            ordered_pairs=ordered_pairs,
            pairs=pairs,
            targets=torch.tensor([len(nll) for nll in prediction.nll]),
            **{
                name: losses.quality_loss(prediction.by_example(prediction.output[name][0]), "sum")
                for name in ("entropy", "is_top1")
            },
        )
        if self.model.training:
            for name in ("kept", "protected", "total"):
                self._step_counts[name] = self._step_counts.get(name, 0) + sums[name]

    def _warn_if_out_of_reach(self) -> None:
        tokens: Counter[str] = Counter()
        for trace in _traces_of(self.train_dataset, lambda restored: not restored):
            protected = protected_tokens(trace, self.args.pruning_unit)
            tokens.update(protected=int(protected.sum()), total=int(trace.is_reply.sum()))
        target = self.args.target_retention
        if target is not None and tokens["protected"] > target * tokens["total"] and self.is_world_process_zero():
            logger.warning(
                "`target_retention` is %.2f, but answers and worked-out numbers make up %.2f of the replies and are "
                "never pruned. Training will keep those alone.",
                target,
                tokens["protected"] / tokens["total"],
            )


def _traces_in(inputs: StateDict) -> list[Trace]:
    rows = zip(*(unpad(inputs, column) for column in TRACE_COLUMNS), strict=True)
    return [Trace.from_row(dict(zip(TRACE_COLUMNS, row, strict=True))) for row in rows]


def _traces_of(dataset: Rows | None, is_wanted: Callable[[float], bool]) -> Iterator[Trace]:
    """Those with a wanted `restored`. A streaming dataset has none in advance: its rows are scored as they come."""
    rows = dataset if isinstance(dataset, Dataset) else ()
    return (Trace.from_row(row) for row in rows if is_wanted(row["restored"]))


def _is_pruned(restored: float) -> bool:
    return restored < 1


def _is_whole(restored: float) -> bool:
    return restored == 1
