import pytest
import torch
from peft import get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from hab_trainer.method.loading import load_model
from hab_trainer.method.merging import AdapterSwitch, can_share_a_base, merged_model
from tests import toy

IDS = torch.arange(20)[None]


def random_adapter(base, folder, scale=0.05, **changes):
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), toy.lora(**changes))
    generator = torch.Generator().manual_seed(len(folder.name))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += scale * torch.randn(weight.shape, generator=generator)
    model.save_pretrained(folder)
    return str(folder)


def linear_weights(model):
    return torch.cat([weight.float().flatten() for name, weight in model.named_parameters() if "_proj" in name])


@pytest.mark.parametrize(("dtype", "scale"), [(torch.bfloat16, 1e-4), (torch.float16, 1e-5)])
@torch.no_grad()
def test_an_adapter_below_the_precision_of_the_weights_survives(toy_model, tmp_path, dtype, scale):
    adapter = random_adapter(toy_model, tmp_path / "small", scale)
    base = linear_weights(load_model(toy_model, {"dtype": dtype}))
    exact = load_model(adapter, {"dtype": dtype}).float().merge_and_unload()
    wanted = linear_weights(exact) - base

    def surviving_share(model):
        return float((linear_weights(model) - base) @ wanted / (wanted @ wanted))

    ours = merged_model(load_model(adapter, {"dtype": dtype}))
    assert {weight.dtype for weight in ours.parameters()} == {dtype}
    assert surviving_share(ours) == pytest.approx(1, abs=0.05)
    assert surviving_share(load_model(adapter, {"dtype": dtype}).merge_and_unload()) < 0.7


@pytest.mark.parametrize(
    ("changes", "loading"),
    [
        ({}, {}),
        ({"target_modules": ["q_proj"], "use_rslora": True}, {}),
        ({"use_dora": True}, {}),
        ({"modules_to_save": ["norm"]}, {}),
        ({"target_modules": ["lm_head", "v_proj"]}, {}),
        ({}, {"quantization_config": BitsAndBytesConfig(load_in_8bit=True)}),
    ],
)
@torch.no_grad()
def test_both_adapters_answer_as_they_do_alone(tmp_path, changes, loading):
    base = tmp_path / "tied"
    toy.save_random_model(base, toy.build_tokenizer(), tie_word_embeddings=True)
    own = random_adapter(base, tmp_path / "own", **changes)
    other = random_adapter(base, tmp_path / "other", target_modules=["k_proj", "v_proj"])
    loading = {"dtype": "float32", **loading}
    own_logits, other_logits = (load_model(folder, loading)(IDS).logits for folder in (own, other))
    assert (own_logits - other_logits).abs().max() > 0.01

    model = load_model(own, loading)
    switch = AdapterSwitch(model)
    switch.load(tmp_path / "other", "other")
    for _ in range(2):
        torch.testing.assert_close(model(IDS).logits, own_logits)
        with switch.using("other"):
            torch.testing.assert_close(model(IDS).logits, other_logits)


def test_generating_runs_no_adapter_layer(toy_model, tmp_path):
    model, calls = load_model(random_adapter(toy_model, tmp_path / "own")), []
    for name, module in model.named_modules():
        if name.endswith("lora_A.default"):
            module.register_forward_hook(lambda *args: calls.append(1))
    model(IDS)
    assert calls
    calls.clear()
    AdapterSwitch(model)
    model(IDS)
    assert not calls


@pytest.mark.parametrize(
    "changes",
    [
        {"target_modules": ["embed_tokens", "v_proj"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens", "v_proj"], "ensure_weight_tying": True},
        {"modules_to_save": ["lm_head"]},
        {"trainable_token_indices": [3, 4]},
    ],
    ids=str,
)
@torch.no_grad()
def test_a_model_with_tied_embeddings_is_exported_as_it_answers(tmp_path, changes):
    toy.save_random_model(tmp_path / "tied", toy.build_tokenizer(), tie_word_embeddings=True)
    adapter, exact = random_adapter(tmp_path / "tied", tmp_path / "own", **changes), {"dtype": "float32"}
    merged_model(load_model(adapter, exact)).save_pretrained(tmp_path / "merged")
    torch.testing.assert_close(*(load_model(str(name), exact)(IDS).logits for name in (tmp_path / "merged", adapter)))


@pytest.mark.parametrize(
    "changes", [{}, {"init_lora_weights": "pissa"}, {"init_lora_weights": "olora"}, {"bias": "all"}], ids=str
)
def test_adapters_that_change_their_base_do_not_share_it(toy_model, tmp_path, changes):
    folders = tmp_path / "plain", tmp_path / "changed"
    random_adapter(toy_model, folders[0])
    random_adapter(toy_model, folders[1], **changes)
    assert can_share_a_base(*folders) == can_share_a_base(*folders[::-1]) == (not changes)
