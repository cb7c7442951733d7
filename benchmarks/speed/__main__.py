"""Print each ratio as a line of JSON. Nothing else should run meanwhile."""

import argparse
from pathlib import Path

from benchmarks.speed import generation, training
from benchmarks.speed.inputs import Model, made_up_traces, qwen_traces, r1_traces
from hab_trainer.data.problems import load_problems

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
CAP = 384


def questions(data: Path, count: int) -> dict[str, list[str]]:
    """The last of each training file, which no run here trains or tunes on."""
    files = {"MAWPS": "mawps_train.jsonl", "GSM8K": "gsm8k_train.jsonl"}
    return {
        name: [p.question for p in load_problems(data / "problems" / file)[-count:]] for name, file in files.items()
    }


def budget(args: argparse.Namespace, model: Model, name: str) -> None:
    qwen, r1 = qwen_traces(args.data)[-args.traces :], r1_traces(args.data)[-7:][: max(args.traces // 2, 1)]
    training.compare_budget(f"{name}, Qwen traces", model, qwen, args.train_batch_sizes)
    training.compare_budget(f"{name}, R1 traces", model, r1, [1])


def router(args: argparse.Namespace, model: Model, name: str) -> None:
    for source, asked in questions(args.data, 16).items():
        training.compare_router(f"{name}, {source}", model, asked, [2, 8])


def memory(args: argparse.Namespace, model: Model, name: str) -> None:
    wide = Model(model.name, vocab_size=152000)
    training.compare_memory(f"{name}, 8,192 tokens, vocabulary of 152,000", wide, made_up_traces(wide, 8192, 1))


def sampling(args: argparse.Namespace, model: Model, name: str) -> None:
    for source, asked in questions(args.data, args.replies // 6).items():
        generation.compare_sampling(f"{name}, {source}", model, asked, CAP, args.generation_batch_sizes)


def giving_up(args: argparse.Namespace, model: Model, name: str) -> None:
    problems = load_problems(args.data / "problems/mawps_train.jsonl")[-args.replies // 3 :]
    generation.compare_giving_up(f"{name}, MAWPS", model, problems, CAP)


def greedy(args: argparse.Namespace, model: Model, name: str) -> None:
    for source, asked in questions(args.data, args.replies).items():
        generation.compare_greedy(f"{name}, {source}", model, asked, CAP, args.generation_batch_sizes)


def fp32(args: argparse.Namespace, model: Model, name: str) -> None:
    generation.compare_in_fp32(f"{name}, MAWPS", model, questions(args.data, 12)["MAWPS"], 128)


def pipeline(args: argparse.Namespace, run: Model, name: str) -> None:
    for source, asked in questions(args.data, 48).items():
        generation.compare_pipeline(f"{name}, {source}, one by one", run.name, asked[:3], CAP, [1])
        generation.compare_pipeline(f"{name}, {source}, a batch", run.name, asked, CAP, args.generation_batch_sizes)


def offline(args: argparse.Namespace, model: Model, name: str) -> None:
    """For a GPU with no network. Random weights never stop early, so dropping finished rows gains nothing here."""
    for length, rows, batch_size in ((512, 32, 8), (8192, 2, 1)):
        training.compare_budget(f"{name}, {length} tokens", model, made_up_traces(model, length, rows), [batch_size])
    generation.compare_sampling(name, model, [question for question, _ in made_up_traces(model, 128, 21)], 128, [128])


PARTS = {part.__name__: part for part in (budget, router, memory, sampling, giving_up, greedy, fp32, pipeline, offline)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--models",
        nargs="+",
        default=MODELS,
        help='Hub names, folders, "random-7b" or "random-tiny". For `pipeline`, output folders of `hab run`.',
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="Holds problems/ and traces/.")
    parser.add_argument(
        "--traces", type=int, default=4, help="For `budget`. R1's are longer, so half as many are used."
    )
    parser.add_argument("--train_batch_sizes", type=int, nargs="+", default=[1, 4], help="For `budget`.")
    parser.add_argument("--replies", type=int, default=48, help="For `sampling`, `giving_up` and `greedy`.")
    parser.add_argument("--generation_batch_sizes", type=int, nargs="+", default=[16, 48])
    arguments = parser.parse_args()
    for part in arguments.parts:
        for model_name in arguments.models:
            PARTS[part](arguments, Model(model_name), Path(model_name).name)
