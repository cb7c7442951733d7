"""The model card of a router or a budgeted model."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData

from hab_trainer.method.saved import SavedConfig, saved_dial
from hab_trainer.storage import keep_aside, replacing
from hab_trainer.text.depth import DEPTHS, DepthScheme
from hab_trainer.text.prompts import ROUTING

_HUB_NAME = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)?")
_SEAL = b"\n<!-- Written by hab-trainer: "
_METHOD = (
    "It was trained with `hab-trainer`, which builds on the Hierarchical Adaptive Budgeter of Gao et al., "
    '"Thinking Economically: A Hierarchical Framework for Adaptive-Complexity Reasoning in LLMs".'
)


def write_card(
    folder: Path,
    config: SavedConfig,
    is_adapter: bool,
    repo_id: str | None,
    results: Sequence[Mapping[str, Any]],
    title: str | None = None,
    dataset_name: str | None = None,
    tags: Iterable[str] = (),
    legend: str = "",
) -> None:
    """Write README.md. `results` are the rows of a table. Names that are local paths are left out."""
    base_model, dataset_name = _public(config.base_model), _public(dataset_name)
    metadata = ModelCardData(
        base_model=base_model,
        datasets=[dataset_name] if dataset_name else None,
        library_name="peft" if is_adapter else "transformers",
        pipeline_tag="text-generation",
        tags=sorted({"hab", "hab-trainer", *(tag for tag in tags if not tag.startswith("base_model:"))}),
    )
    form = "An adapter for" if is_adapter else "A fine-tune of"
    purpose = (
        "predicts how many steps a problem needs" if config.kind == "router" else "is trained to reason in fewer tokens"
    )
    sections = [
        f"# {_as_text(title or (repo_id or folder.resolve().name).rpartition('/')[2])}",
        f"{form} {f'`{base_model}`' if base_model else 'a local model'} that {purpose}. {_METHOD}",
        "## Use",
        _usage(config, repo_id or "."),
        "## Results",
        f"{markdown_table(results)}\n\n{legend}".strip() if results else "Nothing has been measured on held-out data.",
    ]
    card = ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n" + "\n\n".join(sections) + "\n")
    with replacing(folder / "README.md") as scratch:
        scratch.write_bytes(_sealed(str(card).encode()))


def evaluation_rows(log_history: Sequence[Mapping[str, Any]], step: int) -> list[dict[str, Any]]:
    """What was measured on the weights of this step."""
    metrics = {name: value for entry in log_history if entry["step"] == step for name, value in entry.items()}
    return [
        {"metric": name.removeprefix("eval_"), "held-out value": value}
        for name, value in metrics.items()
        if name.startswith("eval_") and not name.endswith(("time", "per_second", "num_tokens"))
    ]


def protect_readme(folder: Path) -> None:
    """Set aside a README that is not our card, or that was edited."""
    readme = folder / "README.md"
    if readme.exists() and (content := readme.read_bytes()) != _sealed(content.rpartition(_SEAL)[0]):
        keep_aside(readme)


def _sealed(card: bytes) -> bytes:
    return card + _SEAL + hashlib.sha256(card).hexdigest()[:16].encode() + b" -->\n"


def _usage(config: SavedConfig, name: str) -> str:
    call = "hab.route([question])" if config.kind == "router" else "hab(question).text"
    snippet = (
        "```python\nfrom hab_trainer import HABPipeline\n\n"
        f"hab = HABPipeline.from_pretrained({name!r})\n"
        'question = "A shop sells 12 pens a day. How many does it sell in 5 days?"\n'
        f"print({call})\n```"
    )
    return "\n\n".join(filter(None, [snippet, _on_depths(config), _on_efforts(config)]))


def _on_depths(config: SavedConfig) -> str | None:
    if config.depth_scheme is None:
        return None
    scheme = DepthScheme.parse(config.depth_scheme)
    instructions = markdown_table([{"depth": depth, "instruction": scheme.instruction(depth)} for depth in DEPTHS])
    note = (
        "The router did not help on validation problems, so it is off. This is how to use it all the same.\n\n"
        * config.router_is_off
    )
    return (
        f'{note}The router is asked the question, then "{ROUTING}" on a new line. '
        f"The instruction for its answer follows the question in the same way:\n\n{instructions}"
    )


def _on_efforts(config: SavedConfig) -> str | None:
    if not (dial := saved_dial(config)):
        return None
    instructions = markdown_table([{"effort": name, "instruction": line} for name, line in dial.lines.items()])
    return (
        f"The bare question gets {dial.default} effort. For another, pass `effort`, or end the prompt with its "
        f"instruction on a new line:\n\n{instructions}"
    )


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    cells = [[f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *cells]
    return "\n".join(f"| {' | '.join(map(_as_text, line))} |" for line in lines)


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))


def _public(name: str | None) -> str | None:
    return name if name and _HUB_NAME.fullmatch(name) and not Path(name).exists() else None
