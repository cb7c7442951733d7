"""`hab inspect`"""

from argparse import ArgumentParser
from typing import Any, get_args

from rich.console import Console
from rich.text import Text

from hab_trainer.cli.printing import add_json_flag, print_json, printable
from hab_trainer.evaluation.inspection import inspect_rows
from hab_trainer.method.pruning import PruningUnit


def main(argv: list[str], **about: Any) -> None:
    parser = ArgumentParser(**about)
    parser.add_argument("--model", required=True, help="A base model, or a trained one to use its allocator.")
    parser.add_argument("--dataset", required=True, help='Rows with "prompt" and "completion", or "messages".')
    parser.add_argument("--retention", type=float, default=0.5, help="The share of tokens to keep. Default: 0.5.")
    parser.add_argument("--pruning_unit", choices=get_args(PruningUnit), default="sentence")
    parser.add_argument("--prune_reply", action="store_true", help="Prune the reply after a think block too.")
    parser.add_argument("--max_rows", type=int, help="Show the first so many rows.")
    add_json_flag(parser)
    args = parser.parse_args(argv)
    if args.max_rows is not None and args.max_rows < 1:
        parser.error("--max_rows must be at least 1")
    rows = inspect_rows(args.model, args.dataset, args.retention, args.pruning_unit, args.max_rows, args.prune_reply)
    if args.json:
        print_json(rows)
        return
    console = Console(highlight=False, soft_wrap=True)
    for number, row in enumerate(rows, 1):
        console.rule(f"row {number}: {row['retention']:.0%} kept")
        for step in row["steps"]:
            figures = "perplexity {perplexity:.2f}, asked {retention_asked:.0%}, kept {retention:.0%}".format(**step)
            console.print(Text(figures, "cyan"))
            console.print(Text().join(_struck(span, console.is_terminal) for span in step["spans"]), end="\n")


def _struck(span: dict[str, Any], styled: bool) -> Text:
    text = printable(span["text"])
    if span["kept"]:
        return Text(text)
    # A file or a pipe shows no styles.
    return (
        Text(text, "strike dim")
        if styled or not text.strip()
        else Text(text.replace(text.strip(), f"~~{text.strip()}~~"))
    )
