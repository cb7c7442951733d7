"""The report's examples of what pruning drops."""

from collections.abc import Sequence
from typing import Any

from safetensors.torch import load_file
from trl.trainer.utils import add_fused_lm_head

from hab_trainer.data.exchanges import encode_exchange
from hab_trainer.data.outlining import Outliner
from hab_trainer.data.training_record import TrainingRecord
from hab_trainer.evaluation.bench import Bench
from hab_trainer.evaluation.inspection import inspect_trace
from hab_trainer.evaluation.results import Answer
from hab_trainer.method.budgeter import Budgeter
from hab_trainer.method.loading import keep_differentiable, load_model
from hab_trainer.method.saved import BUDGETER_FILE, CONTROLLER_FILE, locate
from hab_trainer.method.trace import Trace
from hab_trainer.storage import fingerprint, read_json, read_jsonl, write_jsonl
from hab_trainer.text.cleaning import clean_trace
from hab_trainer.text.prompts import build_prompt

_EXAMPLES = 4
_LONGEST_EXAMPLE = 2000  # In tokens. Scoring needs a backward pass, which a machine chosen for serving must afford.


def pruned_examples(bench: Bench, record: TrainingRecord, answers: Sequence[Answer]) -> list[dict[str, Any]]:
    """A few of the base model's correct answers, pruned as the model's trainer would."""
    subject = bench.subject
    usable = [row for row in answers if row["correct"] and row["finished"] and row["num_tokens"] <= _LONGEST_EXAMPLE]
    chosen = [(row["question"], clean_trace(row["text"])) for row in usable[:_EXAMPLES]]
    is_ablation = bool({"random", "uniform"} & set(record.pruning.values()))
    if is_ablation or not (chosen and subject.config and subject.config.kind == "budget"):
        return []
    stored = bench.folder(subject.name) / "pruned" / f"{fingerprint(chosen)}.jsonl"
    if not stored.exists():
        scorer = load_model(subject.base, subject.base_kwargs).requires_grad_(False)
        keep_differentiable(scorer)
        add_fused_lm_head(scorer)
        scorer.activation_checkpointing_enable()
        # An exported model has no controller.
        steering = subject.folder / CONTROLLER_FILE
        target = (read_json(steering)["target"] if steering.exists() else None) or 0.5
        budgeter = Budgeter(scorer.get_output_embeddings().in_features, target).to(scorer.device)
        budgeter.load_state_dict(load_file(locate(subject.name, **subject.hub_kwargs) / BUDGETER_FILE))
        tokenizer, unit = subject.tokenizer, record.pruning.get("pruning_unit", "sentence")
        outliner, rows = Outliner(tokenizer, record.pruning.get("prune_reply", False)), []
        for question, solution in chosen:
            tokens = encode_exchange(tokenizer, build_prompt(question), solution, outliner.ending)
            trace = Trace.from_row(outliner(**tokens))
            rows.append({"question": question, **inspect_trace(scorer, tokenizer, budgeter, trace, target, unit)})
        write_jsonl(stored, rows)
    return read_jsonl(stored)
