from contextlib import contextmanager
from weakref import WeakSet

import pytest
import torch

from examples.word_problems import word_problems
from hab_trainer.method import cohort, local, memory
from hab_trainer.method.generation import Decoding, Request
from hab_trainer.method.loading import load_model, load_tokenizer
from hab_trainer.method.local import LocalSampler
from hab_trainer.method.routing import predict_depths
from hab_trainer.text.prompts import build_prompt
from tests.method.test_generation import complete, count_passes

QUESTIONS = [problem["question"] * (1 + n % 3) for n, problem in enumerate(word_problems(24))]
REQUESTS = [Request(build_prompt(question), 2) for question in QUESTIONS]


@pytest.fixture
def sampler(toy_model):
    return LocalSampler(load_model(toy_model, {"dtype": "float32"}), load_tokenizer(toy_model), batch_size=18)


@contextmanager
def cache_sizes(model):
    """After each pass, the bytes that all living caches have allocated."""
    caches, sizes = WeakSet(), []

    def note(module, args, output):
        caches.add(output.cache)
        states = [state for cache in caches for layer in cache.layers for state in (layer.keys, layer.values)]
        sizes.append(sum(state.untyped_storage().nbytes() for state in states))

    with model.register_forward_hook(note):
        yield sizes


@pytest.mark.parametrize("share", [0.25, 0.7])
def test_the_cache_stays_within_free_memory_and_the_samples_stay_the_same(sampler, monkeypatch, share):
    # Replies are longer than foreseen, so rows must leave their batch and be read again.
    monkeypatch.setattr(local, "_USUAL_REPLY", 1)
    with cache_sizes(sampler.model) as roomy:
        expected = complete(lambda: sampler, REQUESTS, Decoding(150, temperature=1), "test")
    monkeypatch.setattr(memory, "free_bytes", lambda device: share * max(roomy) / memory._CACHE_SHARE)
    with cache_sizes(sampler.model) as tight:
        assert complete(lambda: sampler, REQUESTS, Decoding(150, temperature=1), "test") == expected
    assert share / 2 < max(tight) / max(roomy) <= share


def test_rows_that_had_to_leave_finish_before_later_ones_start(sampler, monkeypatch):
    monkeypatch.setattr(local, "_USUAL_REPLY", 1)
    monkeypatch.setattr(local, "cache_room", lambda model, rows: 450)
    requests = [Request(build_prompt(QUESTIONS[0]))] * 12
    order = [index for finished in sampler.stream(requests, Decoding(150, temperature=1)) for index in finished]
    assert order == list(range(12))


def test_with_no_free_memory_rows_go_one_at_a_time(sampler, monkeypatch):
    expected = complete(lambda: sampler, REQUESTS[:2], Decoding(20), "test")
    monkeypatch.setattr(memory, "free_bytes", lambda device: 0)
    answers, shapes = count_passes(sampler, REQUESTS[:2], Decoding(20))
    assert (answers, {rows for rows, _ in shapes}) == (expected, {1})


def test_routing_stays_within_free_memory(sampler, monkeypatch):
    with cache_sizes(sampler.model) as roomy:
        expected = predict_depths(sampler.model, sampler.tokenizer, QUESTIONS)
    monkeypatch.setattr(memory, "free_bytes", lambda device: max(roomy) / 4 / memory._CACHE_SHARE)
    with cache_sizes(sampler.model) as tight:
        assert predict_depths(sampler.model, sampler.tokenizer, QUESTIONS) == expected
    assert max(tight) <= max(roomy) / 4


def test_long_prompts_are_read_in_pieces_to_the_same_logits(sampler, monkeypatch):
    prompts, shapes = [list(range(start, 60)) for start in (3, 7, 20, 50)], []
    whole = cohort.Cohort(sampler.model, prompts, [1] * 4).logits
    monkeypatch.setattr(cohort, "_MOST_READ", 44)
    embeddings = sampler.model.get_input_embeddings()
    with torch.no_grad(), embeddings.register_forward_hook(lambda _, args, out: shapes.append(args[0].numel())):
        torch.testing.assert_close(cohort.Cohort(sampler.model, prompts, [1] * 4).logits, whole, atol=1e-4, rtol=1e-4)
    assert max(shapes) == 44
