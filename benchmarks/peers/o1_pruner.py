"""O1-Pruner (Luo et al., 2025): offline PPO on a reward for being shorter and righter than the model's own mean."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from trl import SFTTrainer

from benchmarks.peers.training import train_peer
from hab_trainer.data.completions import complete
from hab_trainer.errors import InputError
from hab_trainer.evaluation.bench import Bench, Reply
from hab_trainer.method.forward import Predictor
from hab_trainer.method.generation import Request
from hab_trainer.method.trace import IGNORED, Example
from hab_trainer.run.job import Job
from hab_trainer.text.prompts import build_prompt
from hab_trainer.trainer.rows import collate, unpad

_TRAINED_SAMPLES = 2
_ACCURACY_WEIGHT = 2
_REWARD_BOUNDS = (-2, 4)
_CLIP = 0.2


def o1_pruner(job: Job, num_samples: int, bench: Bench, questions: Sequence[str]) -> list[Reply]:
    """With `num_samples` equal to the run's `bare_samples`, it shares the samples that HAB drew."""
    if not job.settings.peft_config():
        raise InputError("O1-Pruner switches its adapter off to get the reference model. Leave --use_peft on.")
    problems, random = job.split.train, Random(job.config.seed)
    requests = [Request(build_prompt(problem.question), num_samples) for problem in problems]
    bench.release()
    store = job.folder.work / "completions" / job.sampler.key
    sampled = complete(job.sampler.load, requests, job.config.decoding, "Sampling for O1-Pruner", store)
    exchanges, chosen_rewards = [], []
    for problem, request, samples in zip(problems, requests, sampled, strict=True):
        correct = [sample.finished and job.grade(sample.text, problem.answer) for sample in samples]
        own = rewards([max(sample.num_tokens, 1) for sample in samples], correct)
        for place in random.sample(range(num_samples), min(_TRAINED_SAMPLES, num_samples)):
            exchanges.append((request.prompt, samples[place].text))
            chosen_rewards.append(own[place])
    advantages = (np.array(chosen_rewards) - np.mean(chosen_rewards)) / (np.std(chosen_rewards) or 1)
    model = train_peer("o1", job, bench, exchanges, PPOTrainer, {"advantage": advantages.tolist()}, num_train_epochs=1)
    return bench.ask(list(map(build_prompt, questions)), model)


def rewards(lengths: Sequence[int], correct: Sequence[bool]) -> NDArray[np.float64]:
    """Of one problem's samples."""
    brevity = np.mean(lengths) / np.array(lengths) - 1
    return np.clip(brevity + _ACCURACY_WEIGHT * (np.array(correct) - np.mean(correct)), *_REWARD_BOUNDS)


def clipped_loss(log_ratio: Tensor, advantage: Tensor) -> Tensor:
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantage).mean()


class PPOTrainer(SFTTrainer):
    loss_is_scaled_for_ga = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.args.remove_unused_columns = False
        self.data_collator = collate

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], *args: Any, **kwargs: Any) -> Tensor:
        examples = []
        for input_ids, labels in zip(
            *(map(np.array, unpad(inputs, name)) for name in ("input_ids", "labels")), strict=True
        ):
            places = np.flatnonzero(labels != IGNORED)
            examples.append(Example(input_ids, places - 1, input_ids[places], places))

        def mean_log_probs(policy: nn.Module) -> Tensor:
            return torch.stack([-nll.mean() for nll in Predictor()(policy, examples).nll])

        with torch.no_grad(), self.model.disable_adapter():
            reference = mean_log_probs(self.model)
        return clipped_loss(mean_log_probs(model) - reference, inputs["advantage"])
