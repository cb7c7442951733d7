"""`hab evaluate`"""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from hab_trainer.cli.printing import add_json_flag
from hab_trainer.cli.results import print_results
from hab_trainer.data.problems import load_problems
from hab_trainer.data.training_record import trained_questions
from hab_trainer.evaluation.results import ADAPTER_METHODS
from hab_trainer.evaluation.saving import PAGE_FILE, regrade
from hab_trainer.text.baselines import PROMPT_BASELINES

_FOR_REGRADING = {"dataset", "grader", "baseline"}


def main(argv: list[str], **about: Any) -> None:
    # Only what the user set is passed on.
    parser = ArgumentParser(argument_default=SUPPRESS, allow_abbrev=False, **about)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help="A folder or a Hub name: a trained model, or any chat model.")
    source.add_argument("--regrade", metavar="FOLDER", help="Grade an evaluation's or a run's answers again.")
    parser.add_argument("--dataset", help="Problems with known answers: a file, a benchmark or a Hub name.")
    parser.add_argument("--output_dir", default=None, help="Default: hab_evaluation, or hab_regraded.")
    names = ", ".join((*PROMPT_BASELINES, *ADAPTER_METHODS, "router_only"))
    parser.add_argument("--methods", nargs="+", help=f"Of {names}. Default: bare cot hab.")
    parser.add_argument("--baseline", help="The method to compare with. Default: bare, or else the first.")
    parser.add_argument("--grader", help='A function of your own, as "file.py:function".')
    parser.add_argument("--train_dataset", help="The training problems, if the model has no record of them.")
    for role in ("question", "answer"):
        parser.add_argument(f"--{role}_column", default=None, help="Needed only if the column has an unusual name.")
    parser.add_argument("--max_eval_problems", dest="max_problems", type=int, help="Test on the first so many.")
    parser.add_argument("--max_new_tokens", type=int, help="Default: 1024, or 16384 for a reasoning model.")
    parser.add_argument("--temperature", type=float, help="Default: greedy.")
    parser.add_argument("--num_samples", type=int, help="Answers to each problem, at a temperature above 0.")
    parser.add_argument("--difficulty_samples", type=int, help="Base model's samples, for figures by difficulty.")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--generation_batch_size", dest="batch_size", type=int, help="Rows at once. Default: 128.")
    parser.add_argument("--dtype", choices=("auto", "bfloat16", "float16", "float32"))
    parser.add_argument("--model_revision", dest="revision")
    parser.add_argument("--trust_remote_code", action="store_true")
    add_json_flag(parser)
    given = vars(parser.parse_args(argv))
    as_json, output_dir, question, answer = map(given.pop, ("json", "output_dir", "question_column", "answer_column"))
    output_dir = output_dir or ("hab_regraded" if "regrade" in given else "hab_evaluation")
    if "dataset" in given:
        given["dataset"] = load_problems(given["dataset"], question, answer, split="test")
    if "regrade" in given:
        if given.keys() - _FOR_REGRADING - {"regrade"}:
            parser.error("--regrade generates nothing, and takes only --grader, --dataset, --baseline and --output_dir")
        print_results(regrade(given.pop("regrade"), output_dir, **given), Path(output_dir, PAGE_FILE), as_json)
        return
    if "dataset" not in given:
        parser.error("--model needs --dataset")
    if "train_dataset" in given:
        given["train_dataset"] = [{"question": text} for text in trained_questions(given["train_dataset"], question)]
    # Regrading does without torch.
    from hab_trainer.evaluation.runner import evaluate
    from hab_trainer.method.loading import processes

    results = evaluate(output_dir=output_dir, **given)
    if processes().is_main_process:
        print_results(results, Path(output_dir, PAGE_FILE), as_json)
