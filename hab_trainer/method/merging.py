"""Add an adapter to its base model's weights, without rounding it away."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from peft import PeftConfig, PeftModel
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from transformers import PreTrainedModel

from hab_trainer.method.saved import is_adapter

_OWN = "default"
# How many of the last bits of a float32 each half precision lacks.
_SPARE_BITS = {torch.bfloat16: 16, torch.float16: 13}
# The others, such as PiSSA and OLoRA, take a part out of the base weights whenever they are loaded.
_HARMLESS_STARTS = (True, False, "gaussian", "orthogonal", "eva")


def merged_model(model: PeftModel) -> PreTrainedModel:
    """A plain model with the adapter in its weights. `model` is used up."""
    layers = [layer for layer in model.modules() if isinstance(layer, BaseTunerLayer)]
    _untie_if_adapted(model, layers)
    _merge(layers)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All adapters are already merged")
        return model.merge_and_unload()


def can_share_a_base(*folders: Path) -> bool:
    """Whether these are adapters of one kind for one base model, which loading them leaves as it is."""
    if not all(map(is_adapter, folders)):
        return False
    configs = [vars(PeftConfig.from_pretrained(str(folder))) for folder in folders]
    bases = {(own["peft_type"], own["base_model_name_or_path"], own["revision"] or "main") for own in configs}
    return len(bases) == 1 and all(
        own.get("bias", "none") == "none"
        and own.get("init_lora_weights", True) in _HARMLESS_STARTS
        and not own.get("layer_replication")
        for own in configs
    )


class AdapterSwitch:
    """Merges a model's own adapter, so that generating pays nothing for it. Other adapters still get the bare base."""

    def __init__(self, model: PeftModel) -> None:
        self._model = model
        self._merged = [layer for layer in model.modules() if _is_plain_sum(layer, model)]
        _merge(self._merged)
        for layer in self._merged:
            # From now on the adapter cancels what was merged. Unmerging for each call would add up rounding errors.
            layer.merged_adapters.clear()
            layer.set_scale(_OWN, -1)
        self._use(_OWN)

    def load(self, folder: Path, adapter: str) -> None:
        self._model.load_adapter(str(folder), adapter)
        self._use(_OWN)

    @contextmanager
    def using(self, adapter: str) -> Iterator[PeftModel]:
        self._use(adapter)
        try:
            yield self._model
        finally:
            self._use(_OWN)

    def _use(self, adapter: str) -> None:
        self._model.set_adapter(adapter, inference_mode=True)
        for layer in self._merged:
            layer.set_adapter([] if adapter == _OWN else [adapter, _OWN], inference_mode=True)


def _is_plain_sum(layer: BaseTunerLayer, model: PeftModel) -> bool:
    """Quantized, offloaded and tied weights stay unmerged, as do variants such as DoRA."""
    if type(layer) is not lora.Linear or _OWN not in layer.lora_A or layer.lora_variant:
        return False
    weight = layer.get_base_layer().weight
    is_plain = type(weight) is nn.Parameter and weight.element_size() > 1 and not weight.is_meta
    return is_plain and weight is not model.get_input_embeddings().weight


def _untie_if_adapted(model: PeftModel, layers: list[BaseTunerLayer]) -> None:
    """Or what is added to the embeddings would reach the LM head too, and the other way round."""
    adapted = {layer.get_base_layer() for layer in layers}
    owners: dict[Tensor, list[nn.Module]] = defaultdict(list)
    for module in model.modules():
        if (weight := dict(module.named_parameters(recurse=False)).get("weight")) is not None:
            owners[weight].append(module)
    for weight, modules in owners.items():
        if len(modules) > 1 and adapted.intersection(modules):
            model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
            for module in modules[1:]:
                module.weight = nn.Parameter(weight.clone())


@torch.no_grad()
def _merge(layers: list[BaseTunerLayer]) -> None:
    # Drawing takes longer than all the rest, so weights of one shape share their draws.
    draw = cache(_random_bits)
    for layer in layers:
        halves = {
            weight: weight.dtype
            for weight in layer.get_base_layer().parameters()
            if type(weight) is nn.Parameter and weight.dtype in _SPARE_BITS
        }
        for weight in halves:
            weight.data = weight.data.float()
        layer.merge()
        for weight, dtype in halves.items():
            # Much of an adapter is below half a step of bf16, so rounding to the nearest value would lose it.
            # Rounding up or down at random is right on average.
            bits = weight.data.view(torch.int32).add_(draw(weight.shape, weight.device, _SPARE_BITS[dtype]))
            weight.data = bits.bitwise_and_(-1 << _SPARE_BITS[dtype]).view(torch.float32).to(dtype)


def _random_bits(shape: torch.Size, device: torch.device, count: int) -> Tensor:
    """The same on every device, and in every process."""
    return torch.randint(1 << count, shape, generator=torch.Generator().manual_seed(0), dtype=torch.int32).to(device)
