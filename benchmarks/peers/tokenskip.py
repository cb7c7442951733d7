"""TokenSkip (Xia et al., 2025): train on the model's own answers, compressed at ratios that the prompt names."""

import re
from collections.abc import Sequence
from random import Random
from unittest.mock import patch

from transformers import PreTrainedTokenizerBase

from benchmarks.peers.training import train_peer
from hab_trainer.errors import InputError
from hab_trainer.evaluation.bench import Bench, Reply
from hab_trainer.method.loading import processes
from hab_trainer.run.job import Job
from hab_trainer.storage import fingerprint, read_jsonl, write_jsonl
from hab_trainer.text.answers import answer_part
from hab_trainer.text.prompts import Messages, build_prompt
from hab_trainer.text.thinking import CLOSE, OPEN

COMPRESSOR = "microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank"
RATIOS = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def tokenskip(job: Job, ratio: float, bench: Bench, questions: Sequence[str]) -> list[Reply]:
    problems, random = job.split.train, Random(job.config.seed)
    replies = bench.ask([build_prompt(problem.question) for problem in problems], temperature=0.0)
    solved = [
        (problem.question, reply.text, random.choice(RATIOS))
        for problem, reply in zip(problems, replies, strict=True)
        if reply.finished and job.grade(reply.text, problem.answer)
    ]
    if not solved:
        raise InputError("TokenSkip has nothing to train on: no greedy answer to a training problem is correct.")
    stored = job.folder.work / "compressed" / f"{fingerprint(solved)}.jsonl"
    if processes().is_main_process and not stored.exists():
        write_jsonl(stored, compress([(text, own) for _, text, own in solved], bench.subject.tokenizer))
    processes().wait_for_everyone()
    exchanges = [(_prompt(q, own), text) for (q, _, own), text in zip(solved, read_jsonl(stored), strict=True)]
    model = train_peer("tokenskip", job, bench, exchanges)
    return bench.ask([_prompt(question, ratio) for question in questions], model)


def compress(solutions: Sequence[tuple[str, float]], tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """Each solution's reasoning at its ratio, then its answer whole."""
    from llmlingua import PromptCompressor

    # It would download OpenAI's tokenizer to weigh words with. The model's own is the one that counts here.
    with patch("tiktoken.encoding_for_model", return_value=tokenizer):
        compressor = PromptCompressor(COMPRESSOR, device_map=str(processes().device), use_llmlingua2=True)

    def shorten(solution: str, ratio: float) -> str:
        answer = answer_part(solution)
        reasoning = solution.removesuffix(answer).replace(OPEN, "").replace(CLOSE, "").strip()
        if ratio == 1 or not reasoning:
            return solution
        kept = compressor.compress_prompt(reasoning, rate=ratio, force_reserve_digit=True)["compressed_prompt"]
        # BERT's tokenizer gives back 3.5 as "3. 5".
        kept = re.sub(
            r"(\d[.,]) (\d+)", lambda cut: joined if (joined := cut[1] + cut[2]) in reasoning else cut[0], kept
        )
        return f"{OPEN}\n{kept}\n{CLOSE}{answer}" if CLOSE in solution else f"{kept}\n\n{answer.strip()}"

    return [shorten(*solution) for solution in solutions]


def _prompt(question: str, ratio: float) -> Messages:
    return build_prompt(question, f"<ratio>{ratio}</ratio>" if ratio < 1 else None)
