"""A trained adapter as any client gets it: stock PEFT, stock `generate` and the bare question.

It prints the replies to questions unlike any training problem, and writes the problems' grades as method `stock_peft`.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

from benchmarks.peers.grades import write_grades
from hab_trainer import is_correct
from hab_trainer.cli.printing import printable
from hab_trainer.data.problems import load_problems
from hab_trainer.method.generation import Completion
from hab_trainer.storage import write_jsonl

UNLIKE = (
    "Why does the Moon have phases?",
    "Write a two-sentence note to my neighbour to thank her for watering my plants.",
    "What is the capital of Portugal, and on which river does it lie?",
    "Write a Python function that reverses the words of a sentence.",
    "Translate into French: The library closes early on Fridays.",
    "How do I get a tea stain out of a cotton shirt?",
    "All larks are birds, and no bird is a fish. Can a lark be a fish?",
    "Write a four-line poem about the first snow.",
)


def stock_replies(adapter: str, questions: Sequence[str], cap: int, batch_size: int) -> Iterator[Completion]:
    model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(adapter, padding_side="left")
    ends = model.generation_config.eos_token_id
    ends = set(ends) if isinstance(ends, list) else {ends}
    for batch in batched(questions, batch_size, strict=False):
        chats = [[{"role": "user", "content": question}] for question in batch]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        written = model.generate(**inputs, max_new_tokens=cap, do_sample=False)[:, inputs["input_ids"].shape[1] :]
        for tokens in written.tolist():
            length = next((place for place, token in enumerate(tokens, 1) if token in ends), len(tokens))
            text = tokenizer.decode(tokens[:length], skip_special_tokens=True)
            yield Completion(text, length, tokens[length - 1] in ends)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.adapter_alone", description=__doc__)
    parser.add_argument("--model", required=True, help="The folder of an adapter.")
    parser.add_argument("--dataset", required=True, help="Problems that it was not trained on.")
    parser.add_argument("--output_dir", required=True, type=Path, help="Receives answers.jsonl and grades.csv.")
    parser.add_argument("--max_problems", type=int, default=32)
    parser.add_argument("--max_new_tokens", type=int, default=512)
    parser.add_argument("--batch_size", type=int, default=16)
    args = parser.parse_args(argv)
    problems = load_problems(args.dataset, split="test")[: args.max_problems]
    questions = [*(problem.question for problem in problems), *UNLIKE]
    replies = list(stock_replies(args.model, questions, args.max_new_tokens, args.batch_size))
    answers = [
        {"method": "stock_peft", "question": problem.question, "correct": is_correct(reply.text, problem.answer)}
        | reply._asdict()
        for problem, reply in zip(problems, replies, strict=False)
    ]
    write_jsonl(args.output_dir / "answers.jsonl", answers)
    write_grades(args.output_dir / "answers.jsonl", args.output_dir / "grades.csv")
    for question, reply in zip(UNLIKE, replies[len(problems) :], strict=True):
        print(printable(f"> {question}\n{reply.text}\n({reply.num_tokens} tokens)\n"))


if __name__ == "__main__":
    main()
