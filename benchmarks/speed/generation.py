"""Sampling, greedy evaluation and `HABPipeline` beside stock `generate`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from peft import AutoPeftModelForCausalLM
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from benchmarks.speed.inputs import Model
from benchmarks.speed.measuring import Cost, Work, fastest, measure, report
from hab_trainer import DepthScheme, HABPipeline, prepare_budget_dataset
from hab_trainer.data.portfolio import SamplingConfig, build_portfolio, portfolio_rounds
from hab_trainer.data.problems import Problem
from hab_trainer.method.generation import Decoding, Request
from hab_trainer.method.loading import best_dtype, load_tokenizer, processes
from hab_trainer.method.local import LocalSampler
from hab_trainer.method.saved import SavedConfig
from hab_trainer.text.prompts import build_prompt

Texts = list[tuple[str, int]]  # Each reply, and its number of tokens.


def stock_generate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    requests: Sequence[Request],
    decoding: Decoding,
    batch_size: int,
) -> Texts:
    """Batches are of like length, as ours are."""
    prompts = [request.prompt for request in requests for _ in range(request.num_samples)]
    order = sorted(range(len(prompts)), key=lambda row: len(prompts[row][-1]["content"]))
    sampling = {"temperature": decoding.temperature, "top_k": 50, "top_p": 1.0} if decoding.temperature else {}
    options = {"max_new_tokens": decoding.max_new_tokens, "do_sample": bool(sampling), "repetition_penalty": 1.0}
    tokenizer.padding_side = "left"
    texts = {}
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        batch = [prompts[row] for row in rows]
        inputs = tokenizer.apply_chat_template(batch, add_generation_prompt=True, padding=True, return_tensors="pt")
        outputs = model.generate(**inputs.to(model.device), **options, **sampling)
        for row, tokens in zip(rows, outputs[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            end = [*tokens, tokenizer.eos_token_id].index(tokenizer.eos_token_id)
            texts[row] = tokenizer.decode(tokens[:end]), min(end + 1, len(tokens))
    return [texts[row] for row in range(len(prompts))]


def stock_sampling(model: Model, requests: Sequence[Request], decoding: Decoding, batch_size: int) -> Work:
    return partial(stock_generate, *model.load(), requests, decoding, batch_size)


def our_sampling(model: Model, requests: Sequence[Request], decoding: Decoding, batch_size: int) -> Work:
    sampler = LocalSampler(*model.load(), batch_size)

    def sample() -> Texts:
        done = {index: samples for batch in sampler.stream(requests, decoding) for index, samples in batch.items()}
        return [(sample.text, sample.num_tokens) for index in sorted(done) for sample in done[index]]

    return sample


def compare_requests(
    what: str, model: Model, requests: Sequence[Request], decoding: Decoding, batch_sizes: Sequence[int]
) -> None:
    # Finished rows leave our batches, so the largest is the best.
    ours = measure(partial(our_sampling, model, requests, decoding), [max(batch_sizes)])
    _report(what, ours, measure(partial(stock_sampling, model, requests, decoding), batch_sizes))


def compare_sampling(label: str, model: Model, questions: Sequence[str], cap: int, batch_sizes: Sequence[int]) -> None:
    config = SamplingConfig(max_new_tokens=cap)
    rounds = [own for question in questions for own in portfolio_rounds(question, DepthScheme(), config)]
    requests = [request for own in rounds for request in own]
    compare_requests(f"sampling / generate, {label}", model, requests, config.decoding, batch_sizes)


def our_portfolio(model: Model, problems: Sequence[Problem], config: SamplingConfig, batch_size: int) -> Work:
    sampler = LocalSampler(*model.load(), batch_size)
    return lambda: prepare_budget_dataset(
        build_portfolio(lambda: sampler, problems, DepthScheme(), config).rows
    ).to_list()


def compare_giving_up(label: str, model: Model, problems: Sequence[Problem], cap: int) -> None:
    configs = [SamplingConfig(max_new_tokens=cap, stop_beaten_samples=stop) for stop in (True, False)]
    stopped, whole = (measure(partial(our_portfolio, model, problems, config), [128]) for config in configs)
    report(f"giving up beaten samples / not, {label}", stopped, whole, solved=len(whole[0].result))


def compare_greedy(label: str, model: Model, questions: Sequence[str], cap: int, batch_sizes: Sequence[int]) -> None:
    requests = [Request(build_prompt(question)) for question in questions]
    compare_requests(f"greedy / generate, {label}", model, requests, Decoding(cap), batch_sizes)


def compare_in_fp32(label: str, model: Model, questions: Sequence[str], cap: int) -> None:
    """Small batches, so that rows leave and join."""
    exact = replace(model, init_kwargs={"dtype": "float32"})
    compare_greedy(f"fp32, {label}", exact, questions, cap, [max(len(questions) // 2, 1)])


def our_serving(run: str, questions: Sequence[str], cap: int, batch_size: int) -> Work:
    pipeline = HABPipeline.from_pretrained(run, batch_size)
    pipeline(questions[0], max_new_tokens=2)

    def solve() -> tuple[Texts, list[str | None]]:
        groups = [questions[start : start + batch_size] for start in range(0, len(questions), batch_size)]
        solutions = [solution for group in groups for solution in pipeline(group, max_new_tokens=cap)]
        return [(solution.text, solution.num_tokens) for solution in solutions], [s.depth for s in solutions]

    return solve


def stock_serving(run: str, requests: Sequence[Request], cap: int, batch_size: int) -> Work:
    device = processes().device
    model = AutoPeftModelForCausalLM.from_pretrained(run, dtype=best_dtype(device)).to(device)
    generate = partial(stock_generate, model, load_tokenizer(run))
    generate(requests[:1], Decoding(2), 1)
    return partial(generate, requests, Decoding(cap), batch_size)


def compare_pipeline(label: str, run: str, questions: Sequence[str], cap: int, batch_sizes: Sequence[int]) -> None:
    """Stock `generate` runs the adapter as PEFT loads it, unmerged, and gets the router's instructions for free."""
    ours = measure(partial(our_serving, run, questions, cap), [max(batch_sizes)])
    texts, depths = ours[0].result
    saved = SavedConfig.load(Path(run))
    assert saved and saved.depth_scheme, "The run needs a router."
    scheme = DepthScheme.parse(saved.depth_scheme)
    requests = [
        Request(build_prompt(q, depth and scheme.instruction(depth)))
        for q, depth in zip(questions, depths, strict=True)
    ]
    stock = measure(partial(stock_serving, run, requests, cap), batch_sizes)
    _report(f"HABPipeline / generate, {label}", [ours[0]._replace(result=texts)], stock)


def _report(what: str, ours: list[Cost], stock: list[Cost]) -> None:
    """Samples differ, and in bf16 so do some greedy replies, so the amount of text on each side is given too."""
    texts = [fastest(side).result for side in (ours, stock)]
    tokens = [round(fmean(count for _, count in side), 1) for side in texts]
    equal = sum(one == other for one, other in zip(*texts, strict=True))
    report(what, ours, stock, replies=len(texts[0]), equal_replies=equal, mean_tokens=tokens)
