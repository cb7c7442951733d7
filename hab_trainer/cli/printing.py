"""Write results to the terminal. Users' and models' text stays text."""

import json
import re
from argparse import ArgumentParser
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WIDE = 200


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that none reaches the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", default=False, help="Print one JSON object a line.")


def print_json(rows: Iterable[Mapping[str, Any]]) -> None:
    for row in rows:
        print(json.dumps(row), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], wrap: bool = True) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=None if wrap else _WIDE).print(table)
