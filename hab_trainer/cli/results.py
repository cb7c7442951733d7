"""Print the results of `hab run` and `hab evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from hab_trainer.cli.printing import print_json, print_table, printable
from hab_trainer.evaluation.tables import BRIEF, LEGEND, Result, conclusion, part_of, table

_TOO_OFTEN_CUT_OFF = 0.03


def print_results(results: Sequence[Result], page: Path, as_json: bool) -> None:
    if as_json:
        print_json(results)
        return
    parts = [table(own, BRIEF, name) for name, own in part_of(results, "by_difficulty").items()]
    for rows in (*parts, table(results, [*BRIEF, "seconds"])):
        print_table(list(rows[0]), (list(row.values()) for row in rows), wrap=False)
    lines = [LEGEND, "", *(conclusion(row) for row in results if "verdict" in row)]
    if any(row["cut_off"] > _TOO_OFTEN_CUT_OFF for row in results):
        lines.append("Some answers were cut off at the token cap. --max_new_tokens raises it.")
    print(printable("\n".join([*lines, f"The report is {page}."])))
