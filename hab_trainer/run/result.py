"""Put a finished run's model, report and card at the top of its folder, and on the Hub."""

import logging
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError

from hab_trainer.data.training_record import RECORD_FILE, TrainingRecord
from hab_trainer.errors import InputError
from hab_trainer.evaluation.saving import ANSWERS_FILE, PAGE_FILE, SUMMARY_FILE
from hab_trainer.evaluation.tables import BRIEF, LEGEND, table
from hab_trainer.method.saved import ROUTER_FOLDER, SavedConfig, is_adapter, model_files, repository_patterns
from hab_trainer.run.config import RunConfig, Settings
from hab_trainer.run.folder import RunFolder
from hab_trainer.run.stage import LOG_FILE
from hab_trainer.storage import public_name, read_json, write_json
from hab_trainer.text.depth import DEPTHS
from hab_trainer.trainer.card import write_card

logger = logging.getLogger(__name__)

REPORT_FILE = "report.json"
_ROUTER_METRICS = ("accuracy", "majority_accuracy", "macro_f1", *(f"predicted_{depth}" for depth in DEPTHS))


class Trained(NamedTuple):
    router: Path
    model: Path
    train_problems: int
    solved_problems: int
    router_test_problems: int


def publish_result(
    folder: RunFolder, trained: Trained, config: RunConfig, results: list[dict[str, Any]], repo_id: str | None
) -> list[str]:
    """Returns the names of the files that make up the model's repository. No problem's text is among them."""
    model, saved = trained.model, SavedConfig.load(trained.model)
    assert saved is not None
    steps = [entry for entry in read_json(model / LOG_FILE)["history"] if "retention_reached" in entry]
    tested = read_json(trained.router / LOG_FILE)["history"][-1]
    router = {name: tested[f"eval_{name}"] for name in _ROUTER_METRICS if trained.router_test_problems}
    report = {
        # The report is uploaded, so it holds no paths.
        "model": public_name(config.model),
        "train_problems": trained.train_problems,
        "solved_problems": trained.solved_problems,
        "router": {"depth_scheme": saved.depth_scheme, "test_problems": trained.router_test_problems, **router},
        "routes": not saved.router_is_off,
        "retention_reached": fmean(entry["retention_reached"] for entry in steps) if steps else None,
        "effort": saved.effort,
        "validation": TrainingRecord.load(model).validation,
        "max_new_tokens": config.max_new_tokens,
        "results": results,
    }
    write_json(folder.work / REPORT_FILE, report)
    title = None if repo_id else folder.root.resolve().name
    write_card(folder.work, saved, is_adapter(model), repo_id, table(results, BRIEF), title, legend=LEGEND)
    files = {str(path.relative_to(model)): path for path in (*model_files(model), *model_files(model / ROUTER_FOLDER))}
    files |= {name: folder.work / name for name in (REPORT_FILE, "README.md")}
    private = {f"data/{name}": folder.work / name for name in (ANSWERS_FILE, SUMMARY_FILE)}
    folder.publish("result", {**files, **private, PAGE_FILE: folder.work / PAGE_FILE, RECORD_FILE: model / RECORD_FILE})
    return list(files)


def open_repository(settings: Settings) -> str | None:
    """Create the repository before the long work, so that a missing login shows at once."""
    hub = settings.training
    if not hub.get("push_to_hub"):
        return None
    if Path(settings.run.model).expanduser().is_dir():
        logger.warning("The uploaded configs will name the base model by its path, so they will load only where it is.")
    name = hub.get("hub_model_id") or Path(settings.run.output_dir).resolve().name
    try:
        api = HfApi(token=hub.get("hub_token"))
        return api.create_repo(name, private=hub.get("hub_private_repo"), exist_ok=True).repo_id
    except (HfHubHTTPError, ValueError) as error:
        raise InputError(f"Cannot create {name} on the Hub. Log in with `hf auth login`. {error}") from error


def upload(root: Path, files: list[str], repo_id: str, settings: Settings) -> None:
    HfApi(token=settings.training.get("hub_token")).upload_folder(
        repo_id=repo_id,
        folder_path=root,
        allow_patterns=files,
        # An earlier adapter would be loaded in place of a whole model.
        delete_patterns=repository_patterns(),
        revision=settings.training.get("hub_revision"),
        commit_message="Add the model, its router and its report",
    )
