"""The flags of `hab run` and `hab prepare`: the run's own, TRL's `ModelConfig`, and `BudgetConfig`."""

import argparse
import unicodedata
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from trl import ModelConfig, TrlParser

from hab_trainer.cli.printing import add_json_flag
from hab_trainer.cli.recipe import recipe_flags
from hab_trainer.errors import InputError
from hab_trainer.run.config import MODEL_DEFAULTS, OWNED_FIELDS, TRAINING_DEFAULTS, RunConfig, Settings
from hab_trainer.trainer.configs import BudgetConfig

_EFFORT_HELP = (
    "The effort of the bare question: low, medium, high, or auto for the cheapest that holds accuracy on validation "
    "problems. none trains on pruned solutions alone, with no dial. (default: auto)"
)
_KEYWORDS = ("effort", "methods", "baseline", "depth_scheme")


def parse_settings(argv: list[str], **about: Any) -> tuple[Settings, bool]:
    """The settings, and whether to print JSON."""
    usage = "%(prog)s --model MODEL --dataset FILE --output_dir FOLDER [options]"
    # Of two flags with one name the later stands, so the run's own come last. The help shows them first.
    parser = TrlParser(
        (BudgetConfig, ModelConfig, RunConfig),
        usage=usage,
        conflict_handler="resolve",
        allow_abbrev=False,
        formatter_class=argparse.HelpFormatter,
        **about,
    )
    parser.add_argument("--config", help="A YAML file that sets any of these flags.")
    add_json_flag(parser)
    own = {field.name for field in fields(RunConfig)} | {"help", "config", "json"}
    for action in parser._actions:
        default = (TRAINING_DEFAULTS | MODEL_DEFAULTS).get(action.dest, action.default)
        if action.dest in OWNED_FIELDS:
            action.help = argparse.SUPPRESS
        elif default not in (None, argparse.SUPPRESS):
            action.help = f"{action.help} (default: {default})"
        if action.dest == "effort":
            action.type, action.help = _name_or_none, _EFFORT_HELP
        if action.dest in _KEYWORDS or (action.choices and str(action.choices).replace("None", "").islower()):
            action.type = partial(_as_keyword, action.type)
        # Only what the user set is passed on.
        action.default = argparse.SUPPRESS
    parser._optionals._group_actions.sort(key=lambda action: action.dest not in own)

    finder = argparse.ArgumentParser(about["prog"], add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path)
    recipe = finder.parse_known_args(argv)[0].config
    from_recipe = recipe_flags(recipe, parser) if recipe else []
    given = vars(parser.parse_args([*from_recipe, *argv]))
    if owned := given.keys() & OWNED_FIELDS:
        raise InputError(f"--{owned.pop()} is the run's to decide. To set it, use the trainers from Python.")

    def take(config: type) -> dict[str, Any]:
        return {field.name: given.pop(field.name) for field in fields(config) if field.name in given}

    try:
        run, model = RunConfig(**take(RunConfig)), ModelConfig(**(MODEL_DEFAULTS | take(ModelConfig)))
    except ValueError as error:
        raise InputError(str(error)) from error
    return Settings(run, model, take(BudgetConfig)), given.get("json", False)


def _name_or_none(text: str) -> str | None:
    return None if text in ("none", "null") else text


def _as_keyword(convert: Callable[[str], Any], text: str) -> Any:
    """However it was typed."""
    return convert(unicodedata.normalize("NFKC", text).strip().rstrip(".").lower())
