"""The whole method: sample, train the router, train the model, evaluate, publish."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from datasets import Dataset

from hab_trainer.data.datasets import prepare_router_dataset
from hab_trainer.data.training_record import TrainingRecord, question_mark
from hab_trainer.errors import InputError
from hab_trainer.evaluation.bench import Bench, Method, Subject
from hab_trainer.evaluation.methods import AT_EACH_EFFORT, DEFAULT_METHODS, find_method
from hab_trainer.evaluation.results import check_names
from hab_trainer.evaluation.runner import evaluate
from hab_trainer.evaluation.saving import ANSWERS_FILE
from hab_trainer.method.generation import Decoding, token_cap
from hab_trainer.method.identity import loaded_identity, model_identity
from hab_trainer.method.loading import processes
from hab_trainer.method.routing import encode_questions
from hab_trainer.method.saved import switch_router
from hab_trainer.run.checks import check_ahead
from hab_trainer.run.config import Settings
from hab_trainer.run.folder import RunFolder
from hab_trainer.run.guard import guard, validate
from hab_trainer.run.plan import Forecaster, Plan
from hab_trainer.run.result import Trained, open_repository, publish_result, upload
from hab_trainer.run.sampling import own_source, teacher_source
from hab_trainer.run.split import split_problems
from hab_trainer.run.stage import fitted_to_cpu, stage_folder, stage_key, train_stage
from hab_trainer.run.training_data import TrainingData, training_data
from hab_trainer.text.graders import load_grader
from hab_trainer.trainer.base import HABTrainer
from hab_trainer.trainer.budget import BudgetTrainer
from hab_trainer.trainer.router import RouterTrainer

logger = logging.getLogger(__name__)

_FEWEST_TO_SPLIT = 200
_MOST_ROUTER_TESTS = 500


class Job:
    """Building one checks all that can be checked without loading a model."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.config = settings, settings.run
        self.methods = {name: find_method(name) for name in self.config.methods or DEFAULT_METHODS}
        if self.methods.keys() & AT_EACH_EFFORT and not settings.has_dial:
            raise InputError("`--effort none` trains no dial, so `methods` cannot name an effort.")
        self.grade = load_grader(self.config.grader)
        self.split = split_problems(self.config, settings.chooses_effort)
        if self.config.depth_labels == "solutions":
            prepare_router_dataset(self.split.train, self.config.depth_scheme)
        local = Path(self.config.model).expanduser()
        # An adapter names its base model, and must find it from any working directory.
        self.model = str(local.resolve()) if local.is_dir() else self.config.model
        self.model_kwargs = settings.model_kwargs()
        identities = {"model": model_identity(self.model), "dataset": self.split.identity}
        names = {"model": self.config.model, "dataset": self.config.dataset}
        self.folder = RunFolder(Path(self.config.output_dir).expanduser(), identities, names)
        self.model_key = loaded_identity(identities["model"], self.model_kwargs)
        self.tokenizer = tokenizer = check_ahead(settings, self.model)
        self.config = replace(self.config, max_new_tokens=token_cap(tokenizer, self.config.max_new_tokens))
        self.sampler = own_source(self.config, self.model, self.model_key, self.model_kwargs, tokenizer)
        self.teacher = teacher_source(self.config, tokenizer)

    def prepare(self) -> dict[str, Any]:
        """Write the datasets of both stages, and say what they hold."""
        with self.holding_folder():
            depths, traces, _ = self._datasets()
        return {"problems": len(self.split.train), "solved": len(traces), "depth_scheme": depths[0]["depth_scheme"]}

    def run(self) -> list[dict[str, Any]]:
        """One row of results a method."""
        check_names(list(self.methods), self.config.baseline)
        repo_id = open_repository(self.settings) if processes().is_main_process else None
        plan, load = Plan(self.config, self.split, self.settings.budget_fields(), list(self.methods)), self.sampler.load
        self.sampler = self.sampler._replace(load=lambda: Forecaster(load(), plan))
        with self.holding_folder():
            logger.info("%s", plan.describe())
            trained = self.train()
            results = self.evaluate(trained.model)
            if processes().is_main_process:
                files = publish_result(self.folder, trained, self.config, results, repo_id)
                if repo_id:
                    upload(self.folder.root, files, repo_id, self.settings)
        return results

    def train(self, **changes: Any) -> Trained:
        """`changes` are further fields of `BudgetConfig`."""
        with self.holding_folder():
            depths, traces, sampled_tokens = self._datasets()
            # A few problems tell the user whether the router has learnt anything.
            held_out = min(len(depths) // 5, _MOST_ROUTER_TESTS) if len(depths) >= _FEWEST_TO_SPLIT else 0
            data = depths.train_test_split(held_out, seed=self.config.seed) if held_out else {"train": depths}
            logger.info("Stage 1: training the router on %d problems.", len(data["train"]))
            router = self._train("router", RouterTrainer, self.settings.router_fields(), data)
            logger.info("Stage 2: training the model on the solutions of %d problems.", len(traces))
            train = partial(self._train, "budget", BudgetTrainer, data={"train": traces}, router=router)
            fields, validation, routes = self.settings.budget_fields(), list[dict[str, Any]](), True
            if self.split.validation:
                fields["effort"], routes, validation, tokens = guard(
                    lambda effort: train(fields | {"effort": effort}),
                    self._validate,
                    fields["effort"],
                    router,
                    self.config.max_accuracy_loss,
                    self.config.keep_router,
                    self._router_reads(),
                )
                sampled_tokens += tokens
            model = train(fields | changes)
            if processes().is_main_process:
                switch_router(model, is_off=not routes)
                self._complete_record(model, sampled_tokens, validation)
            processes().wait_for_everyone()
        return Trained(router, model, len(self.split.train), len(traces), held_out)

    def evaluate(self, model: Path, methods: Mapping[str, Method] | None = None) -> list[dict[str, Any]]:
        config, test, work = self.config, self.split.test, self.folder.work
        if processes().is_main_process:
            # It is a working copy, which `evaluate` would take for the user's if it has no digest.
            (work / ANSWERS_FILE).unlink(missing_ok=True)
        limits = (config.max_new_tokens, config.generation_batch_size)
        options = {"baseline": config.baseline, "grader": self.grade, **self.model_kwargs}
        options["difficulty_samples"] = config.difficulty_samples
        return evaluate(model, test, methods or self.methods, work, *limits, **options)

    @contextmanager
    def holding_folder(self) -> Iterator[None]:
        processes().wait_for_everyone()
        if processes().is_main_process:
            self.folder.claim()
        processes().wait_for_everyone()
        try:
            yield
        finally:
            self.folder.release()

    def _datasets(self) -> TrainingData:
        sources, has_dial = (self.sampler, self.teacher), self.settings.has_dial
        return training_data(self.split.train, self.config, *sources, self.grade, self.folder, has_dial)

    def _validate(self, model: Path, methods: Mapping[str, Method]) -> list[dict[str, Any]]:
        config, subject = self.config, Subject(model, self.model_kwargs)
        decoding = Decoding(config.decoding.max_new_tokens, seed=config.seed)
        bench = Bench(subject, decoding, config.generation_batch_size, self.folder.work / "completions")
        return validate(bench, methods, self.split.validation, self.grade, config.baseline)

    def _router_reads(self) -> float:
        questions = [problem.question for problem in self.split.validation]
        return fmean(map(len, encode_questions(self.tokenizer, questions)))

    def _complete_record(self, model: Path, sampled_tokens: int, validation: list[dict[str, Any]]) -> None:
        """The trainers saw the solved problems only. A test without just those would be left with the hard ones."""
        marks = {question_mark(problem.question) for problem in (*self.split.train, *self.split.validation)}
        own = TrainingRecord.load(model)
        whole = replace(own, questions=sorted(marks), sampled_tokens=sampled_tokens, validation=validation)
        if whole != own:
            whole.save(model)

    def _train(
        self,
        name: str,
        trainer: type[HABTrainer],
        fields: dict[str, Any],
        data: Mapping[str, Dataset],
        router: Path | None = None,
    ) -> Path:
        rows = data["train"].to_list()
        key = stage_key(fields, self.model_key, asdict(self.settings.model), rows, router and router.name)
        folder = stage_folder(self.folder.work, f"{name}-{key}")
        fields = {**fields, "model_init_kwargs": dict(self.model_kwargs)} | ({"router": str(router)} if router else {})

        def make_trainer() -> HABTrainer:
            args = trainer.config_class(str(folder), **fitted_to_cpu(fields, rows))
            datasets = {"train_dataset": data["train"], "eval_dataset": data.get("test")}
            return trainer(self.model, args, **datasets, peft_config=self.settings.peft_config())

        train_stage(folder, make_trainer)
        return folder
