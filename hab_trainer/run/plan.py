"""Say what a run will do and, once its first batch has been sampled, roughly how long that will take."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hab_trainer.method.generation import EVERYTHING, Completion, Decoding, Request, Sampler
from hab_trainer.method.loading import processes
from hab_trainer.run.config import RunConfig
from hab_trainer.run.split import Split
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.effort import EFFORTS, rows_per_trace

logger = logging.getLogger(__name__)

# What is not known yet, roughly.
_SOLVED_SHARE = 0.7
_TRAINED_LENGTH = 0.6  # Of the base model's.
_PROMPT_TOKENS = 80
# The time of a trained token over that of a sampled one. Decoding leaves most of a GPU idle.
_TRAINING_ON_CPU, _TRAINING_ON_GPU = 1.5, 0.3


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    split: Split
    budget_fields: dict[str, Any]
    methods: Sequence[str]

    @property
    def samples(self) -> int:
        return self.config.bare_samples + len(DEPTHS) * self.config.samples_per_depth

    def describe(self) -> str:
        config, (train, validation, test) = self.config, map(len, self.split[:3])
        efforts = "solutions, for three efforts" if self.budget_fields.get("effort") else "shortest solutions, pruned"
        steps = [
            f"Sample {self.samples} solutions of each of {train} problems, of up to {config.max_new_tokens} tokens.",
            "Train the router on the solved problems.",
            f"Train the model on their {efforts}.",
            f"Choose the effort on {validation} other problems. Unless it is low, train again." if validation else "",
            "Turn the router off unless it helps on them." if validation and not config.keep_router else "",
            f"Test {', '.join(self.methods)} on {test} more, and write the report to {config.output_dir}.",
        ]
        numbered = (f"  {number}. {step}" for number, step in enumerate(filter(None, steps), 1))
        return "\n".join([f"The plan, on {processes().device.type}. Finished work is not done again.", *numbered])

    def forecast(self, seconds_a_sample: float, tokens_a_sample: float) -> str:
        config, (train, validation, test) = self.config, map(len, self.split[:3])
        sampling = seconds_a_sample * self.samples * train / processes().num_processes
        if config.server:
            return f"Sampling will take roughly {_duration(sampling)}."
        passes = self.budget_fields["num_train_epochs"] * rows_per_trace(self.budget_fields.get("effort"))
        tokens = config.router_num_train_epochs * _PROMPT_TOKENS
        tokens += (1 + passes) * (_PROMPT_TOKENS + _TRAINED_LENGTH * tokens_a_sample)
        price = _TRAINING_ON_CPU if processes().device.type == "cpu" else _TRAINING_ON_GPU
        training = _SOLVED_SHARE * train * price * tokens / tokens_a_sample
        answers = validation * (2 + len(EFFORTS)) + test * (len(self.methods) + config.difficulty_samples)
        whole = sampling + seconds_a_sample * (training + answers) / processes().num_processes
        return f"The whole run will take roughly {_duration(whole)}, of which sampling is {_duration(sampling)}."


@dataclass
class Forecaster:
    """A sampler that logs the plan's forecast after its first batch."""

    sampler: Sampler
    plan: Plan
    is_due: bool = True

    def stream(
        self, requests: Sequence[Request], decoding: Decoding, share: slice = EVERYTHING
    ) -> Iterator[dict[int, list[Completion]]]:
        config, start, lengths = self.plan.config, time.perf_counter(), list[int]()
        at_once = config.server_concurrency if config.server else config.generation_batch_size
        rows = min(at_once, sum(request.num_samples for request in requests[share]))
        for batch in self.sampler.stream(requests, decoding, share):
            lengths += [sample.num_tokens for own in batch.values() for sample in own]
            # A local batch reports at once, without its stragglers. A server's replies come one by one.
            if self.is_due and any(lengths) and (not config.server or len(lengths) >= rows):
                self.is_due = False
                logger.info("%s", self.plan.forecast((time.perf_counter() - start) / rows, fmean(lengths)))
            yield batch


def _duration(seconds: float) -> str:
    if seconds > 5400:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds > 90 else "a minute"
