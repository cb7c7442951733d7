"""From a user's prompt/completion or messages rows to the columns of a `Trace`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from hab_trainer.data.exchanges import keep_thinking, turn_text
from hab_trainer.data.lookalikes import Lookalikes
from hab_trainer.data.outlining import Outliner
from hab_trainer.data.reading import MAX_CELL_CHARACTERS
from hab_trainer.errors import InputError
from hab_trainer.method.trace import TRACE_COLUMNS
from hab_trainer.storage import fingerprint
from hab_trainer.text.depth import DEPTHS, DepthScheme
from hab_trainer.text.effort import rows_per_trace
from hab_trainer.text.prompts import Messages, with_instruction
from hab_trainer.text.steps import count_steps
from hab_trainer.trainer.configs import BudgetConfig
from hab_trainer.trainer.effort_rows import at_two_efforts
from hab_trainer.trainer.rows import Rows, first_row
from hab_trainer.trainer.weighting import with_weights

# With one value a row: the share of what pruning would drop that stays, and how much the row counts in the loss.
BUDGET_COLUMNS = [*TRACE_COLUMNS, "restored", "weight"]
_TEXT_COLUMNS = ("prompt", "completion", "messages")


def check_trace_columns(row: Mapping[str, Any], name: str, args: BudgetConfig, formatted: bool) -> None:
    is_chat = {"prompt", "completion"} <= row.keys() or "messages" in row
    if (args.router or args.effort) and (formatted or "input_ids" in row or not is_chat):
        wanted = '"prompt" and "completion", or "messages", untokenized, so that instructions can be added'
    elif not (is_chat or formatted or row.keys() & {"input_ids", "conversations", args.dataset_text_field}):
        wanted = '"prompt" and "completion", or "messages". `prepare_budget_dataset` makes them from a portfolio'
    else:
        return
    raise InputError(f"The {name} dataset has the columns {', '.join(map(repr, row))}. It needs {wanted}.")


def prepare_traces(
    dataset: Rows,
    name: str,
    args: BudgetConfig,
    tokenizer: PreTrainedTokenizerBase,
    scheme: DepthScheme | None,
    tokenize: Callable[[Rows], Rows],
    formatted: bool,
) -> Rows:
    """`tokenize` is TRL's preparation. With a router's `scheme`, rows are first paired with their instruction.

    With `effort`, each row becomes two, side by side.
    """
    share, seed, bare_effort = args.instruction_share, args.seed, args.effort

    def check_and_instruct(row: dict[str, Any], index: int) -> dict[str, Any]:
        where = f"The {name} dataset, row {index + 1}"
        for column in (*_TEXT_COLUMNS, "detailed") if bare_effort else _TEXT_COLUMNS:
            if column in _TEXT_COLUMNS and column in row and row[column] in (None, []):
                raise InputError(f'{where}: "{column}" is empty. Fill it in or remove the row.')
            if len(str(row.get(column))) > MAX_CELL_CHARACTERS:
                raise InputError(f'{where}: "{column}" is longer than {MAX_CELL_CHARACTERS:,} characters, the limit.')
        if scheme is None and not bare_effort:
            is_mixed = isinstance(row.get("prompt"), list) != isinstance(row.get("completion"), list)
            return as_served(row, None) if is_mixed and "completion" in row else {}
        if isinstance(row.get("prompt"), str) and any(token in row["prompt"] for token in tokenizer.all_special_tokens):
            raise InputError(f'{where}: "prompt" holds the chat template\'s marks. Give the plain question.')
        if row.get("num_steps") is not None and not str(row["num_steps"]).isdecimal():
            raise InputError(f'{where}: "num_steps" is {row["num_steps"]!r}. Give a whole number, or leave it out.')
        if bare_effort and row.get("detailed") and not (isinstance(row["detailed"], str) and "completion" in row):
            raise InputError(f'{where}: "detailed" must be text, beside a "prompt" and a "completion".')
        chosen = int(fingerprint(seed, index), 16) % 1000 < share * 1000
        return as_served(row, scheme if chosen else None)

    def mapping(work: str) -> dict[str, Any]:
        known = {"num_proc": args.dataset_num_proc, "desc": f"{work} {name} dataset"}
        return known if isinstance(dataset, Dataset) else {}

    is_text = "input_ids" not in first_row(dataset, name)
    outliner = Outliner(tokenizer, args.prune_reply)
    lookalikes = Lookalikes(tokenizer, outliner.ending)

    def outline(row: dict[str, Any], place: int) -> dict[str, Any]:
        number, restored = place // rows_per_trace(bare_effort) + 1, row["restored"] if bare_effort else 0.0
        is_chat = is_text and not formatted and isinstance(row.get("completion", row.get("messages")), list)
        tokens = keep_thinking(tokenizer, row, outliner.ending) if is_chat else row
        if tokens is None:
            raise InputError(
                f"The {name} dataset, row {number}: the chat template deletes reasoning from this chat. Give each "
                'reply a row of its own, with the earlier turns as its "prompt", or set `chat_template_path`.'
            )
        return {**outliner(*lookalikes.join(tokens["input_ids"], tokens["labels"])), "restored": restored}

    if is_text:
        dataset = dataset.map(check_and_instruct, with_indices=True, **mapping("Checking"))
        if bare_effort:
            dataset = dataset.map(
                partial(at_two_efforts, bare_effort, seed),
                with_indices=True,
                batched=True,
                **mapping("Adding efforts to"),
            )
        dataset = dataset.map(lookalikes.split, **mapping("Escaping special tokens in"))
    dataset = tokenize(dataset).map(outline, with_indices=True, **mapping("Marking steps in"))
    return with_weights(dataset.select_columns([*TRACE_COLUMNS, "restored"]), args)


def as_served(row: dict[str, Any], scheme: DepthScheme | None) -> dict[str, Any]:
    """The row as a chat whose last question ends, if `scheme` is given, in the instruction that describes the reply."""
    if "completion" not in row:
        chat = {"messages": row["messages"]}
    else:
        chat = {"prompt": _as_turns(row["prompt"], "user"), "completion": _as_turns(row["completion"], "assistant")}
    turns = [turn for column in chat.values() for turn in column]
    asked = max((index for index, turn in enumerate(turns) if turn["role"] == "user"), default=None)
    if scheme and asked is not None:
        question = turns[asked]["content"]
        solution = "\n".join(turn_text(turn) for turn in turns[asked:] if turn["role"] == "assistant")
        if not any(scheme.instruction(depth) in question for depth in DEPTHS):
            instruction = scheme.instruction(scheme.depth(int(row.get("num_steps") or count_steps(solution))))
            turns[asked]["content"] = with_instruction(question, instruction)
    return chat


def _as_turns(value: Messages | str, role: str) -> Messages:
    return value if isinstance(value, list) else [{"role": role, "content": str(value).strip()}]
