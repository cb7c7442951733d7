"""The whole method: sample, train the router, train the model, evaluate, publish."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset

from hab_trainer.data.datasets import prepare_budget_dataset, prepare_router_dataset
from hab_trainer.data.portfolio import build_portfolio
from hab_trainer.evaluation.runner import METHODS, evaluate
from hab_trainer.method.identity import loaded_identity, model_identity
from hab_trainer.method.loading import must_use_cpu, processes
from hab_trainer.method.local import load_sampler
from hab_trainer.run.checks import check_ahead
from hab_trainer.run.config import Settings
from hab_trainer.run.folder import RunFolder
from hab_trainer.run.result import Trained, open_repository, publish_result, upload
from hab_trainer.run.split import split_problems
from hab_trainer.run.stage import stage_folder, stage_key, train_stage
from hab_trainer.storage import write_jsonl
from hab_trainer.trainer.base import HABTrainer
from hab_trainer.trainer.budget import BudgetTrainer
from hab_trainer.trainer.router import RouterTrainer

logger = logging.getLogger(__name__)

# On a CPU, rows of up to this many characters fit in memory without recomputing activations, and train a third faster.
_SHORT_ROW = 2000
_FEWEST_TO_SPLIT = 200
_MOST_ROUTER_TESTS = 500


class Job:
    """Building one checks all that can be checked without loading a model."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.config = settings, settings.run
        self.split = split_problems(self.config)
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
        check_ahead(settings, self.model)

    def prepare(self) -> dict[str, Any]:
        """Write the datasets of both stages, and say what they hold."""
        with self._holding_folder():
            depths, traces = self._datasets()
        return {"problems": len(self.split.train), "solved": len(traces), "depth_scheme": depths[0]["depth_scheme"]}

    def run(self) -> list[dict[str, Any]]:
        """One row of results a method."""
        repo_id = open_repository(self.settings) if processes().is_main_process else None
        with self._holding_folder():
            trained = self.train()
            results = self.evaluate(trained.model)
            if processes().is_main_process:
                files = publish_result(self.folder, trained, self.config, results, repo_id)
                if repo_id:
                    upload(self.folder.root, files, repo_id, self.settings)
        return results

    def train(self) -> Trained:
        with self._holding_folder():
            depths, traces = self._datasets()
            # A few problems tell the user whether the router has learnt anything.
            held_out = min(len(depths) // 5, _MOST_ROUTER_TESTS) if len(depths) >= _FEWEST_TO_SPLIT else 0
            data = depths.train_test_split(held_out, seed=self.config.seed) if held_out else {"train": depths}
            logger.info("Stage 1: training the router on %d problems.", len(data["train"]))
            router = self._train("router", RouterTrainer, self.settings.router_fields(), data)
            logger.info("Stage 2: training the model on %d pruned solutions.", len(traces))
            model = self._train("budget", BudgetTrainer, self.settings.budget_fields(), {"train": traces}, router)
        return Trained(router, model, len(self.split.train), len(traces), held_out)

    def evaluate(self, model: Path, methods: Sequence[str] = METHODS) -> list[dict[str, Any]]:
        config, test, work = self.config, self.split.test, self.folder.work
        return evaluate(
            model, test, methods, work, config.max_new_tokens, config.generation_batch_size, **self.model_kwargs
        )

    @contextmanager
    def _holding_folder(self) -> Iterator[None]:
        processes().wait_for_everyone()
        if processes().is_main_process:
            self.folder.claim()
        processes().wait_for_everyone()
        try:
            yield
        finally:
            self.folder.release()

    def _datasets(self) -> tuple[Dataset, Dataset]:
        config = self.config
        logger.info("Sampling solutions of %d problems. %d others are for the test.", *map(len, self.split[:2]))
        portfolio = self._sample(self.model, self.model_key, self.model_kwargs)
        self._publish_data(portfolio=portfolio)
        traces = prepare_budget_dataset(portfolio)
        labelled: Any = self.split.train if config.depth_labels == "solutions" else portfolio
        if config.teacher:
            labelled = self._sample(config.teacher, loaded_identity(model_identity(config.teacher), {}), {})
        depths = prepare_router_dataset(labelled, config.depth_scheme)
        self._publish_data(depths=depths, traces=traces)
        return depths, traces

    def _sample(self, model: str, key: str, kwargs: dict[str, Any]) -> Dataset:
        load = partial(load_sampler, model, kwargs, self.config.generation_batch_size)
        cache_dir = self.folder.work / "completions" / key
        return build_portfolio(load, self.split.train, self.config.asked_scheme, self.config, cache_dir)

    def _publish_data(self, **datasets: Dataset) -> None:
        if processes().is_main_process:
            for name, dataset in datasets.items():
                write_jsonl(self.folder.work / f"{name}.jsonl", dataset)
                self.folder.publish(name, {f"data/{name}.jsonl": self.folder.work / f"{name}.jsonl"})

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
        if (
            must_use_cpu()
            and "gradient_checkpointing" not in fields
            and max(len(str(row)) for row in rows) <= _SHORT_ROW
        ):
            fields.setdefault("activation_checkpointing", False)

        def make_trainer() -> HABTrainer:
            args = trainer.config_class(str(folder), **fields)
            datasets = {"train_dataset": data["train"], "eval_dataset": data.get("test")}
            return trainer(self.model, args, **datasets, peft_config=self.settings.peft_config())

        train_stage(folder, make_trainer)
        return folder
