"""The trained router, as Stage 2 uses it."""

from pathlib import Path

from peft import PeftModel, load_peft_weights, set_peft_model_state_dict
from torch import nn

from hab_trainer.errors import InputError
from hab_trainer.method.saved import ROUTER_FOLDER, SavedConfig, copy_model, is_adapter, locate
from hab_trainer.text.depth import DepthScheme
from hab_trainer.trainer.configs import BudgetConfig


class SavedRouter:
    def __init__(self, args: BudgetConfig) -> None:
        self.folder = locate(str(args.router), token=args.hub_token)
        config = SavedConfig.load(self.folder)
        if config is None or config.kind != "router":
            raise InputError(f"`router`: {args.router} holds no router. Call `save_model()` on the `RouterTrainer`.")
        if self.folder.resolve() == Path(args.output_dir).resolve():
            raise InputError(f"`output_dir` is {args.output_dir}, which holds the router. Choose another folder.")
        self.scheme = DepthScheme.parse(str(config.depth_scheme))

    def copy_weights_to(self, model: nn.Module) -> None:
        if not (is_adapter(self.folder) and isinstance(model, PeftModel)):
            raise InputError(
                "`start_from_router` copies an adapter, so both stages need a `peft_config`. "
                "To go on from a whole model, pass the router's folder as the model."
            )
        weights = load_peft_weights(str(self.folder), device="cpu")
        advice = "`start_from_router` needs the same model and `peft_config` in both stages."
        try:
            result = set_peft_model_state_dict(model, weights, model.active_adapter)
        except RuntimeError as error:
            raise InputError(f"{advice} {str(error)[:300]}") from error
        if result.unexpected_keys:
            raise InputError(f"{advice} Only the router has {result.unexpected_keys[0]}.")

    def save_into(self, folder: Path) -> None:
        if (folder / ROUTER_FOLDER).resolve() != self.folder.resolve():
            copy_model(self.folder, folder / ROUTER_FOLDER)
