"""Every field of `SFTConfig` is accounted for. A new one fails here until someone has decided what it means for HAB."""

from dataclasses import fields

import pytest
from accelerate import ParallelismConfig
from transformers import AutoTokenizer, TrainingArguments
from trl import SFTConfig

from hab_trainer import InputError
from tests import toy

REFUSED = {
    "packing": True,
    "eval_packing": True,
    "completion_only_loss": False,
    "truncation_mode": "keep_end",
    "ddp_find_unused_parameters": True,
    "fsdp": True,
    "parallelism_config": ParallelismConfig(cp_size=2),
}
# Each has a test of its own that sees it act, in this file or the one named.
HONOURED = {
    "test_options.py": {"padding_free", "loss_type", "shuffle_dataset", "router_aux_loss_coef"},
    "test_equations.py": {"pad_to_multiple_of"},
    "test_bad_input.py": {"max_length"},
    "test_drop_in.py": {"dataset_kwargs"},
    "here": {
        "model_init_kwargs",
        "chat_template_path",
        "eos_token",
        "pad_token",
        "dataset_text_field",
        "dataset_num_proc",
        "assistant_only_loss",
    },
}
# TRL acts on these in code that HAB runs unchanged. `packing_strategy` means something only with `packing`.
LEFT_TO_TRL = {"trust_remote_code", "activation_offloading", "packing_strategy"}


def test_no_field_is_unaccounted_for():
    added = {field.name for field in fields(SFTConfig)} - {field.name for field in fields(TrainingArguments)}
    assert added - REFUSED.keys() == LEFT_TO_TRL.union(*HONOURED.values())


@pytest.mark.parametrize("name", REFUSED)
def test_fields_that_cannot_go_with_pruning_are_refused_by_name(either_trainer, name):
    trainer = either_trainer()
    setattr(trainer.args, name, REFUSED[name])
    with pytest.raises(InputError, match=f"`{name}`"):
        type(trainer)("never loaded", trainer.args, train_dataset=trainer.train_dataset)


def test_model_and_tokenizer_fields_act(either_trainer, tmp_path):
    (tmp_path / "chat.jinja").write_text(
        toy.TEMPLATE.replace("{{ turn.role }}", "the {{ turn.role }}").replace(">assistant", ">the assistant")
    )
    trainer = either_trainer(
        model_init_kwargs={"attn_implementation": "eager"},
        chat_template_path=str(tmp_path / "chat.jinja"),
        pad_token="<|im_start|>",
    )
    assert trainer.model.config._attn_implementation == "eager"
    assert trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"]).startswith("<|im_start|>the user\n")
    assert trainer.processing_class.pad_token == "<|im_start|>"


def test_dataset_fields_act(budget_trainer, toy_model, caplog):
    tokenizer, plain = AutoTokenizer.from_pretrained(toy_model), budget_trainer().train_dataset.to_list()
    rendered = toy.traces().map(
        lambda row: {"body": tokenizer.apply_chat_template(row["prompt"] + row["completion"], tokenize=False).strip()},
        remove_columns=["prompt", "completion"],
    )
    trainer = budget_trainer({"train_dataset": rendered}, dataset_text_field="body", dataset_num_proc=2)
    assert trainer.train_dataset.to_list() == plain

    texts = rendered.map(lambda row: {"prompt": "Why?\n", "completion": "So."})
    trainer = budget_trainer({"train_dataset": texts}, eos_token="<|im_start|>")
    assert trainer.train_dataset[0]["input_ids"][-1] == tokenizer.convert_tokens_to_ids("<|im_start|>")

    marked = (
        "{% if turn.role == 'assistant' %}{% generation %}{{ turn.content }}<|im_end|>{% endgeneration %}{% else %}"
    )
    tokenizer.chat_template = toy.TEMPLATE.replace(
        "{{ turn.content }}<|im_end|>", marked + "{{ turn.content }}<|im_end|>{% endif +%}"
    )
    assert budget_trainer({"processing_class": tokenizer}, assistant_only_loss=True).train_dataset.to_list() == plain
