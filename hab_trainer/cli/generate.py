"""`hab generate`"""

from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from hab_trainer.cli.printing import add_json_flag, print_json, printable
from hab_trainer.data.problems import load_questions
from hab_trainer.method.generation import MAX_NEW_TOKENS, Decoding
from hab_trainer.pipeline import HABPipeline
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.effort import EFFORTS


def main(argv: list[str], **about: Any) -> None:
    parser = ArgumentParser(**about)
    parser.add_argument("questions", nargs="*", help="The questions, each in quotes.")
    parser.add_argument("--model", required=True, help="A folder or a Hub name.")
    parser.add_argument("--dataset", help="A file of questions. It needs no answers.")
    parser.add_argument("--question_column", help="Needed only if the column has an unusual name.")
    parser.add_argument("--depth", choices=DEPTHS, help="Overrule the router.")
    parser.add_argument("--effort", choices=EFFORTS, help="Default: the one that the run chose.")
    parser.add_argument("--max_new_tokens", type=int, help="Default: 1024, or 16384 for a reasoning model.")
    parser.add_argument("--temperature", type=float, default=0.0, help="Default: greedy.")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--generation_batch_size", type=int, default=128, help="Rows generated at once.")
    parser.add_argument("--server", help='The URL of a server that holds the adapters as "hab" and "router".')
    add_json_flag(parser)
    args = parser.parse_args(argv)
    if bool(args.questions) == bool(args.dataset):
        parser.error("give either questions or --dataset")
    questions = args.questions or load_questions(args.dataset, args.question_column)
    # This refuses impossible values before a model loads.
    Decoding(MAX_NEW_TOKENS if args.max_new_tokens is None else args.max_new_tokens, args.temperature)
    if args.server:
        pipeline = HABPipeline.from_server(args.model, args.server)
    else:
        pipeline = HABPipeline.from_pretrained(args.model, args.generation_batch_size)
    solutions = pipeline.solve(
        questions, args.depth, args.max_new_tokens, args.temperature, args.seed, len(questions) > 1, args.effort
    )
    for question, solution in zip(questions, solutions, strict=True):
        if args.json:
            print_json([{"question": question, **asdict(solution)}])
        else:
            notes = [solution.depth, f"{solution.num_tokens} tokens", None if solution.finished else "cut off"]
            print(printable(f"> {question}\n{solution.text}\n({', '.join(filter(None, notes))})\n"))
