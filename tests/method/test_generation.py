import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from examples.word_problems import word_problems
from hab_trainer import InputError
from hab_trainer.data import completions
from hab_trainer.method import cohort, local
from hab_trainer.method.cache import CACHE_GROWTH
from hab_trainer.method.generation import Decoding, Record, Request, encode_prompts
from hab_trainer.method.kernels import LinearKernels
from hab_trainer.method.loading import load_model, load_tokenizer
from hab_trainer.method.local import LocalSampler
from hab_trainer.method.memory import cache_room
from hab_trainer.text.prompts import build_prompt
from tests.toy import save_random_model

REQUESTS = [Request(build_prompt(problem["question"])) for problem in word_problems(30)]


def complete(*args):
    return [[sample._replace(seconds=None) for sample in own] for own in completions.complete(*args)]


@pytest.fixture
def sampler(toy_model):
    return LocalSampler(load_model(toy_model, {"dtype": "float32"}), load_tokenizer(toy_model), batch_size=6)


def test_greedy_output_equals_stock_generate_and_finished_rows_are_dropped(sampler):
    rows = []
    cache_room(sampler.model, 2)  # The first call takes a pass.
    with sampler.model.register_forward_hook(lambda module, args, output: rows.append(len(output.logits))):
        ours = [completion for (completion,) in complete(lambda: sampler, REQUESTS, Decoding(110), "test")]
    assert {completion.finished for completion in ours} == {True, False}
    assert sum(rows) <= sum(completion.num_tokens for completion in ours) + len(REQUESTS) / 6
    for request, completion in zip(REQUESTS, ours, strict=True):
        prompt = sampler.tokenizer.apply_chat_template(request.prompt, add_generation_prompt=True, return_tensors="pt")
        stock = sampler.model.generate(**prompt, max_new_tokens=110, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        assert completion[:2] == (sampler.tokenizer.decode(stock, skip_special_tokens=True), len(stock))


def test_an_interrupted_sampling_goes_on_to_the_same_samples(sampler, tmp_path):
    requests, decoding = [request._replace(num_samples=3) for request in REQUESTS], Decoding(20, temperature=3)
    straight = complete(lambda: sampler, requests, decoding, "test", tmp_path)
    assert any(len(set(samples)) > 1 for samples in straight)
    for path in sorted(tmp_path.iterdir(), key=lambda path: path.stat().st_mtime_ns)[2:]:
        path.unlink()
    torch.manual_seed(1)
    assert complete(lambda: sampler, requests, decoding, "test", tmp_path) == straight
    assert complete(pytest.fail, requests, decoding, "test", tmp_path) == straight


def test_samples_are_the_same_in_any_batch_and_stragglers_share_their_steps(sampler):
    requests, decoding = [request._replace(num_samples=2) for request in REQUESTS], Decoding(150, temperature=1)
    steps = []
    with sampler.model.register_forward_hook(lambda module, args, output: steps.append(len(output.logits))):
        batched = complete(lambda: sampler, requests, decoding, "test")
    assert max(steps) == sampler.batch_size
    assert steps.count(1) < len(steps) / 10
    sampler.batch_size = 1
    assert complete(lambda: sampler, requests[:8], decoding, "test") == batched[:8]


def test_a_question_runs_once_for_all_its_instructions(sampler):
    questions = [problem["question"] * 2 for problem in word_problems(4)]
    requests = [Request(build_prompt(question, ending)) for question in questions for ending in ("A", "Be quick", None)]
    fed = []
    with sampler.model.get_input_embeddings().register_forward_hook(
        lambda module, args, _: fed.append(args[0].numel())
    ):
        complete(lambda: sampler, requests, Decoding(1), "test")
    assert sum(fed) < 0.7 * sum(map(len, encode_prompts(sampler.tokenizer, [request.prompt for request in requests])))
    together = complete(lambda: sampler, requests, Decoding(60), "test")
    sampler.batch_size = 1
    assert together == complete(lambda: sampler, requests, Decoding(60), "test")


def test_tokens_are_drawn_as_often_as_the_model_expects(sampler):
    prompt = sampler.tokenizer.apply_chat_template(REQUESTS[0].prompt, add_generation_prompt=True, return_tensors="pt")
    top, tokens = sampler.model(**prompt).logits[0, -1].topk(50)
    sampler.batch_size = 500
    (drawn,) = sampler.stream([REQUESTS[0]._replace(num_samples=2000)], Decoding(1, temperature=3))
    texts = [completion.text for completion in drawn[0]]
    for token, chance in zip(tokens[:3], (top / 3).softmax(0).tolist(), strict=False):
        assert texts.count(sampler.tokenizer.decode(token)) / len(texts) == pytest.approx(chance, abs=0.03)


def test_a_question_asked_twice_gets_two_samples(sampler):
    (drawn,) = sampler.stream(REQUESTS[:1] * 2, Decoding(20, temperature=3))
    assert drawn[0] != drawn[1]


def test_a_question_beyond_the_context_is_refused(sampler):
    with pytest.raises(InputError, match="reads at most 2048"):
        complete(lambda: sampler, [Request(build_prompt("1 " * 2000))], Decoding(), "test")


LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [9.0] * 8}
ARCHITECTURES = {
    "sliding window": ("gemma3_text", {"sliding_window": 8, "head_dim": 16}),
    "recurrent state": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "frequencies that change": ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 40}),
    "learned positions": ("gpt2", {}),
    "positions by slot": ("mpt", {}),
}


@pytest.mark.parametrize("is_memory_short", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_other_architectures_write_what_they_would_without_a_cache(
    toy_model, architecture, is_memory_short, monkeypatch
):
    if is_memory_short:
        # Three rows of the shortest prompts start, and cannot all finish.
        monkeypatch.setattr(local, "cache_room", lambda model, rows: 3 * (40 + CACHE_GROWTH))
        monkeypatch.setattr(local, "_USUAL_REPLY", 1)
        monkeypatch.setattr(cohort, "_MOST_READ", 30)
    tokenizer, (kind, options) = load_tokenizer(toy_model), ARCHITECTURES[architecture]
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    marks = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "pad_token_id": 0, "bos_token_id": 0}
    sizes = {"num_key_value_heads": 2, "max_position_embeddings": 60, "initializer_range": 0.3}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape, **marks, **sizes, **options)).eval()
    requests = [Request(build_prompt("How many?" + "!" * extra)) for extra in range(0, 36, 4)]
    ours = complete(lambda: LocalSampler(model, tokenizer, 3), requests, Decoding(25), "test")
    # The longest prompts run into the end of the context.
    assert len({completion.num_tokens for (completion,) in ours}) > 1
    for request, (completion,) in zip(requests, ours, strict=True):
        tokens = tokenizer.apply_chat_template(request.prompt, add_generation_prompt=True, return_dict=False)
        start = len(tokens)
        while len(tokens) < min(start + 25, 60) and tokenizer.eos_token_id not in tokens[start:]:
            tokens.append(int(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax()))
        assert completion.text == tokenizer.decode(tokens[start:]).removesuffix(tokenizer.eos_token)


def count_passes(sampler, requests, decoding):
    shapes = []
    with sampler.model.get_input_embeddings().register_forward_hook(lambda _, args, out: shapes.append(args[0].shape)):
        return complete(lambda: sampler, requests, decoding, "test"), shapes


@pytest.mark.parametrize("temperature", [0, 0.002])
def test_replies_that_loop_take_few_steps_and_stay_the_same(toy_model, tmp_path, monkeypatch, temperature):
    tokenizer = load_tokenizer(toy_model)
    sampler = LocalSampler(save_random_model(tmp_path, tokenizer).eval(), tokenizer, 3)
    for layer in sampler.model.model.layers:
        # The next token then follows mostly from the last.
        layer.self_attn.o_proj.weight.data *= 0.01
    guessed, shapes = count_passes(sampler, REQUESTS[:5], Decoding(300, temperature))
    monkeypatch.setattr(local, "guess_next", lambda rows, most: [])
    one_by_one, all_shapes = count_passes(sampler, REQUESTS[:5], Decoding(300, temperature))
    assert guessed == one_by_one
    assert len(shapes) < len(all_shapes) * (0.95 if temperature else 0.4)


def test_wrong_guesses_leave_no_trace(sampler, monkeypatch):
    expected = complete(lambda: sampler, REQUESTS[:9], Decoding(110, 1.0), "test")
    monkeypatch.setattr(local, "guess_next", lambda rows, most: [tokens[-3:][:most] for tokens in rows])
    assert complete(lambda: sampler, REQUESTS[:9], Decoding(110, 1.0), "test") == expected
    masks = []
    hook = sampler.model.register_forward_pre_hook(
        lambda module, args, kwargs: masks.append(kwargs["attention_mask"]), with_kwargs=True
    )
    with hook:
        complete(lambda: sampler, REQUESTS[:1], Decoding(110, 1.0), "test")
    assert all(mask.all() for mask in masks)


def test_prompts_of_mixed_lengths_are_read_with_little_padding(sampler):
    requests = [Request(build_prompt(problem["question"] * (1 + n % 5))) for n, problem in enumerate(word_problems(30))]
    alone = complete(lambda: sampler, requests, Decoding(30), "test")
    sampler.batch_size = len(requests)
    assert complete(lambda: sampler, requests, Decoding(30), "test") == alone
    prompts = encode_prompts(sampler.tokenizer, [request.prompt for request in requests])
    read = sum(shape.numel() for shape in count_passes(sampler, requests, Decoding(1))[1])
    assert read < 1.2 * sum(map(len, prompts)) < 0.7 * len(prompts) * max(map(len, prompts))


def test_other_kernels_give_the_same_logits_and_leave_the_model_as_it_was(sampler, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC"})
    tokens = torch.arange(12).view(3, 4)
    with torch.inference_mode(), LinearKernels(sampler.model).for_rows(12):
        assert "forward" in vars(sampler.model.lm_head)
        ours = sampler.model(tokens).logits
    assert not any("forward" in vars(module) for module in sampler.model.modules())
    torch.testing.assert_close(ours, sampler.model(tokens).logits, atol=1e-4, rtol=1e-4)


def test_a_further_try_that_does_not_fit_the_context_is_given_up(sampler):
    unfit = Request(build_prompt("Why? " * 2000), 2, Record(50, 0, 1))
    given_up, answered = sampler.stream([unfit, REQUESTS[0]], Decoding(3))
    assert (given_up, list(answered)) == ({0: [("", 0, False, None)] * 2}, [1])
