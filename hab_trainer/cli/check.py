"""`hab check`"""

from argparse import ArgumentParser
from typing import Any

from hab_trainer.cli.printing import add_json_flag, print_json, print_table
from hab_trainer.data.problems import load_problems

_SHOWN = 5


def main(argv: list[str], **about: Any) -> None:
    parser = ArgumentParser(**about)
    parser.add_argument("--dataset", required=True, help="Problems with known answers: a file or a Hub name.")
    for role in ("question", "answer"):
        parser.add_argument(f"--{role}_column", help="Needed only if the column has an unusual name.")
    add_json_flag(parser)
    args = parser.parse_args(argv)
    problems = load_problems(args.dataset, args.question_column, args.answer_column)
    if args.json:
        print_json({"question": problem.question, "answer": problem.answer} for problem in problems)
        return
    print_table(("question", "answer"), ((problem.question, problem.answer) for problem in problems[:_SHOWN]))
    worked = sum(problem.solution is not None for problem in problems)
    print(f"{len(problems)} problems, {worked} with a worked solution. --json prints them all.")
