"""Scripts written for `SFTTrainer`, with only the class name changed."""

import inspect

import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments
from trl import SFTConfig, SFTTrainer

from hab_trainer import (
    BudgetConfig,
    BudgetTrainer,
    DepthScheme,
    HABPipeline,
    InputError,
    RouterConfig,
    RouterTrainer,
    prepare_budget_dataset,
    prepare_router_dataset,
)
from hab_trainer.method.trace import Trace
from hab_trainer.text.cleaning import clean_trace
from hab_trainer.text.steps import count_steps
from tests import toy
from tests.pruning_checks import prune

FORMATS = {
    "chat": lambda p: {"prompt": toy.turns(p)[:1], "completion": toy.turns(p)[1:]},
    "text": lambda p: {"prompt": p["question"] + "\n", "completion": p["solution"]},
    "messages": lambda p: {"messages": toy.turns(p), "id": 7},
}


def script(trainer_class, config_class, model, rows, folder):
    args = config_class(folder, use_cpu=True, bf16=False, learning_rate=1e-2, max_steps=3, logging_steps=1)
    trainer = trainer_class(model=model, args=args, train_dataset=rows, eval_dataset=rows, peft_config=toy.lora())
    trainer.train()
    trainer.save_model()
    return trainer


def replies(trainer, row=0):
    trace = Trace.from_row(trainer.train_dataset[row])
    return trainer.processing_class.decode(trace.input_ids[trace.is_reply])


@pytest.mark.parametrize("config_class", [SFTConfig, TrainingArguments])
@pytest.mark.parametrize("form", FORMATS)
def test_the_script_trains_and_its_adapter_loads_in_stock_peft(toy_model, tmp_path, config_class, form):
    rows = Dataset.from_list(list(map(FORMATS[form], toy.PROBLEMS)))
    stock = script(SFTTrainer, config_class, toy_model, rows, tmp_path / "sft")
    trainer = script(BudgetTrainer, config_class, toy_model, rows, tmp_path / "hab")
    assert replies(trainer) == toy.PROBLEMS[0]["solution"] + "<|im_end|>"
    assert stock.state.log_history[0].keys() - trainer.state.log_history[0].keys() == set()
    assert trainer.state.log_history[0]["retention_reached"] < 0.6

    ids, base = torch.arange(30)[None], AutoModelForCausalLM.from_pretrained(toy_model)
    untrained = base(ids).logits
    loaded = PeftModel.from_pretrained(base, tmp_path / "hab")(ids).logits
    torch.testing.assert_close(loaded, trainer.model.eval()(ids).logits)
    assert (loaded - untrained).abs().max() > 0.1


def test_the_arguments_are_those_of_sft_trainer():
    stock = list(inspect.signature(SFTTrainer).parameters)
    assert (
        list(inspect.signature(BudgetTrainer).parameters) == list(inspect.signature(RouterTrainer).parameters) == stock
    )


def test_both_stages_on_one_model_object_with_default_configs(toy_model, tmp_path):
    model, lora = AutoModelForCausalLM.from_pretrained(toy_model), toy.lora()
    router = RouterTrainer(model, RouterConfig(tmp_path / "router"), train_dataset=toy.depths(), peft_config=lora)
    router.train()
    router.save_model()
    args = BudgetConfig(tmp_path / "hab", router=tmp_path / "router")
    trainer = BudgetTrainer(model, args, train_dataset=toy.traces(), peft_config=lora)
    assert not any(weight.any() for name, weight in toy.trainable(trainer).items() if "lora_B" in name)
    trainer.train()
    trainer.save_model()
    assert HABPipeline.from_pretrained(tmp_path / "hab")("How many?", max_new_tokens=4).depth in (
        "short",
        "medium",
        "long",
    )


def test_the_logs_carry_each_part_of_the_method(budget_trainer):
    trainer = budget_trainer({"eval_dataset": toy.traces(6, seed=2)}, pruning_unit="token")
    trainer.train()
    parts = {"quality_loss", "efficiency_loss", "pareto_loss", "ranking_loss", "slope", "efficiency_weight"}
    names = parts | {"retention_asked", "retention_reached", "ranking_accuracy"}
    for entry in trainer.state.log_history[:-1]:
        assert names < entry.keys()
        assert entry["loss"] == pytest.approx(entry["ranking_loss"] + entry["pareto_loss"], rel=1e-4)
    metrics = trainer.evaluate()
    assert {f"eval_{name}" for name in names} < metrics.keys()
    assert metrics["eval_loss"] == pytest.approx(metrics["eval_ranking_loss"] + metrics["eval_pareto_loss"], rel=1e-4)
    assert trainer.evaluate(toy.traces(5, seed=3))["eval_loss"] != metrics["eval_loss"]


def test_only_assistant_turns_are_trained_on_and_json_stays_whole(budget_trainer):
    call = '{"name": "add", "note": "First this. Then that. And more.", "a": 1}'
    turns = [
        ("system", "Be kind. Be brief."),
        ("user", "Hi."),
        ("assistant", call),
        ("user", "And?"),
        ("assistant", "Well. It is 3."),
    ]
    rows = Dataset.from_list([{"messages": [{"role": role, "content": text} for role, text in turns]}])
    trainer = budget_trainer({"train_dataset": rows})
    assert replies(trainer) == f"{call}<|im_end|>Well. It is 3.<|im_end|>"
    trace = Trace.from_row(trainer.train_dataset[0])
    assert prune(trainer.processing_class, trace, 0, "word").text == f"{call}<|im_end|>It is 3."


def test_rows_that_come_tokenized_or_templated_train_alike(budget_trainer, toy_model):
    tokenizer, chats = AutoTokenizer.from_pretrained(toy_model), list(map(toy.turns, toy.PROBLEMS))
    expected = budget_trainer({"train_dataset": Dataset.from_dict({"messages": chats})}).train_dataset.to_list()
    tokenized = Dataset.from_dict({"input_ids": tokenizer.apply_chat_template(chats, return_dict=False)})
    trainer = budget_trainer({"train_dataset": tokenized}, dataset_kwargs={"skip_prepare_dataset": True})
    assert trainer.train_dataset.to_list() == expected
    parts = {
        "train_dataset": Dataset.from_list(toy.PROBLEMS),
        "formatting_func": lambda row: tokenizer.apply_chat_template(toy.turns(row), tokenize=False).strip(),
    }
    assert budget_trainer(parts).train_dataset.to_list() == expected
    assert budget_trainer({"train_dataset": trainer.train_dataset}).train_dataset.to_list() == expected


@pytest.mark.parametrize("form", FORMATS)
def test_with_a_router_rows_get_the_instruction_that_describes_them(budget_trainer, router_folder, form):
    rows = Dataset.from_list(list(map(FORMATS[form], toy.PROBLEMS)))
    trainer = budget_trainer({"train_dataset": rows}, router=router_folder)
    asked = {3: "1 to 3 steps", 4: "4 steps", 5: "5 or more steps"}
    instructed = 0
    for problem, row in zip(toy.PROBLEMS, trainer.train_dataset, strict=True):
        question = trainer.processing_class.decode(row["input_ids"]).split("\n", 1)[1].partition("<|im_end|>")[0]
        instruction = (
            f"\nLet's solve the problem step-by-step with {asked[problem['solution'].count(chr(10)) // 2 + 1]}."
        )
        assert question in (problem["question"], problem["question"] + instruction)
        instructed += question != problem["question"]
    assert 6 <= instructed <= 18


def test_both_stages_give_a_sample_the_same_depth(budget_trainer, router_folder):
    sample = "".join(f"{step}. Add one more.\nThat makes {step}.\n" for step in range(1, 5)) + "The answer is 4."
    cleaned, scheme = clean_trace(sample), DepthScheme(3, 4)
    assert scheme.depth(count_steps(cleaned)) != scheme.depth(count_steps(sample))
    row = {"question": "How many?", "completion": cleaned, "correct": True, "num_tokens": 9}
    portfolio = [{**row, "num_steps": count_steps(sample)}]
    traces, depths = prepare_budget_dataset(portfolio), prepare_router_dataset(portfolio, scheme)
    trainer = budget_trainer({"train_dataset": traces}, router=router_folder, instruction_share=1)
    text = trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"])
    assert scheme.instruction(depths[0]["depth"]) in text
    with pytest.raises(InputError, match='row 1: "num_steps" is'):
        budget_trainer({"train_dataset": traces.map(lambda row: {"num_steps": "few"})}, router=router_folder)


def test_stage_two_can_start_from_the_router(budget_trainer, router_folder, toy_model):
    trainer = budget_trainer(router=router_folder, start_from_router=True)
    router = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(toy_model), router_folder)
    torch.testing.assert_close(trainer.model(torch.arange(9)[None]).logits, router(torch.arange(9)[None]).logits)
    with pytest.raises(InputError, match="same model and `peft_config`"):
        budget_trainer({"peft_config": toy.lora(r=2)}, router=router_folder, start_from_router=True)


def test_a_chat_prompt_may_have_a_plain_completion(budget_trainer):
    logged = Dataset.from_list([{**row, "completion": row["completion"][0]["content"]} for row in toy.traces()])
    assert budget_trainer({"train_dataset": logged}).train_dataset.to_list() == budget_trainer().train_dataset.to_list()
