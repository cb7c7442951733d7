"""Tiny random models with the chat templates of real reasoning models."""

from pathlib import Path

import numpy as np
import pytest
import trl
from datasets import Dataset
from transformers import AutoTokenizer

from examples.word_problems import word_problems
from hab_trainer import HABPipeline, InputError, evaluate
from hab_trainer.method.generation import Completion, encode_prompts
from hab_trainer.method.local import LocalSampler
from hab_trainer.method.pruning import select_tokens
from hab_trainer.method.trace import Trace
from hab_trainer.storage import read_jsonl
from hab_trainer.text.prompts import build_prompt
from hab_trainer.text.steps import count_steps
from tests import toy
from tests.shared_data import graded_traces, needs_shared_data

TEMPLATES = ["deepseek_r1_distill", "deepseek_r1_distill_v2", "qwen3", "qwen3_thinking_2507", "phi4_mini_reasoning"]
MARKS = ["<｜User｜>", "<｜Assistant｜>", "<｜end▁of▁sentence｜>", "<|end|>", "<|user|>", "<|assistant|>", "<|system|>"]
THINKING = "Let me see.\n\nWell, 3 + 4 = 7 pens.\n\nThat seems fine to me."
REPLY = "We add them up. It is easy.\n\nSo he has \\boxed{7}."
FORMS = {
    "both tags": {"content": f"<think>\n{THINKING}\n</think>\n\n{REPLY}"},
    "closing tag": {"content": f"{THINKING}\n</think>\n\n{REPLY}"},
    "own field": {"content": REPLY, "reasoning_content": THINKING},
}


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("thinker"), toy.build_tokenizer()
    tokenizer.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": MARKS})
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = template("deepseek_r1_distill")
    toy.save_random_model(folder, tokenizer, max_position_embeddings=32768)
    return str(folder)


def template(name):
    return (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")


@pytest.fixture
def trainer_on(budget_trainer, thinker):
    def build(rows, chat_template=None, **changes):
        tokenizer = AutoTokenizer.from_pretrained(thinker)
        tokenizer.chat_template = chat_template or tokenizer.chat_template
        parts = {"model": thinker, "processing_class": tokenizer, "train_dataset": Dataset.from_list(rows)}
        return budget_trainer(parts, **changes)

    return build


def exchange(question, solution):
    return {"prompt": build_prompt(question), "completion": [{"role": "assistant", "content": solution}]}


@pytest.mark.parametrize("known_to_trl", [True, False])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_row_is_the_served_prompt_and_then_what_the_model_writes(trainer_on, name, known_to_trl):
    prompt, chat_template = build_prompt("3 pens and 4?"), template(name) + "{# edited #}" * (not known_to_trl)
    turns = [[{"role": "assistant", "reasoning_content": None, **form}] for form in FORMS.values()]
    for rows in (
        [{"prompt": prompt, "completion": own} for own in turns],
        [{"messages": prompt + own} for own in turns],
    ):
        trainer = trainer_on(rows, chat_template)
        tokenizer = trainer.text_tokenizer
        served = encode_prompts(tokenizer, [prompt])[0]
        for trace in map(Trace.from_row, trainer.train_dataset):
            assert trace.input_ids[~trace.is_reply].tolist() == served
            assert tokenizer.decode(trace.input_ids[:-1]).endswith(FORMS["both tags"]["content"])
            assert tokenizer.decode(trace.input_ids).count("<think>") == 1
            assert tokenizer.decode(trace.input_ids[-1:]) in ("<｜end▁of▁sentence｜>", "<|im_end|>", "<|end|>")


def test_a_long_chat_keeps_all_its_reasoning_or_is_refused(trainer_on):
    rows = [{"messages": [*build_prompt("3 pens and 4?"), {"role": "assistant", **FORMS["both tags"]}] * 2}]
    trainer = trainer_on(rows, template("qwen3"))
    labels = Trace.from_row(trainer.train_dataset[0]).unpruned().targets
    assert trainer.text_tokenizer.decode(labels).count(THINKING) == 2
    with pytest.raises(InputError, match="row 1: the chat template deletes reasoning"):
        trainer_on(rows, template("qwen3") + "{# edited #}")


@pytest.mark.parametrize("prune_reply", [False, True])
def test_the_reply_is_pruned_only_on_request(trainer_on, prune_reply):
    trainer = trainer_on([exchange("3 pens and 4?", FORMS["both tags"]["content"])], prune_reply=prune_reply)
    trace = Trace.from_row(trainer.train_dataset[0])
    keep = select_tokens(trace, np.ones(len(trace.step)), np.zeros(trace.step.max() + 1), "sentence")
    kept = trainer.text_tokenizer.decode(trace.input_ids[keep & trace.is_reply])
    assert ("Let me see" in kept, "3 + 4 = 7" in kept, "</think>" in kept, "\\boxed{7}" in kept) == (False, *[True] * 3)
    assert (REPLY in kept) != prune_reply


def test_steps_come_from_the_think_block_unless_it_is_empty():
    assert [count_steps(FORMS[form]["content"]) for form in ("both tags", "closing tag")] == [3, 3]
    assert count_steps(f"<think>\n\n</think>\n\n{REPLY}") == 2


@needs_shared_data
@pytest.mark.parametrize("name", ["gsm8k_r1_distill_32b.json", "gsm8k_deepseek_r1.json"])
def test_real_r1_traces_train_with_their_reasoning_in_the_labels(trainer_on, name):
    traces = list(graded_traces(name))
    trainer = trainer_on([exchange(question, solution) for question, solution, *_ in traces], max_steps=2)
    for (_, solution, *_), row in zip(traces, trainer.train_dataset, strict=True):
        labels = trainer.text_tokenizer.decode(Trace.from_row(row).unpruned().targets)
        assert solution.removeprefix("<think>").strip() in labels
    trainer.train_dataset, trained = trainer.train_dataset.select(range(8)), []
    quality_loss = trainer.quality_loss
    trainer.quality_loss = lambda model, pruned: trained.extend(pruned.examples) or quality_loss(model, pruned)
    assert np.isfinite(trainer.train().training_loss)
    texts = [trainer.text_tokenizer.decode(example.targets) for example in trained]
    assert len(texts) == 8
    assert all(any(character.isdigit() for character in text.partition("</think>")[0]) for text in texts)


def test_a_trace_of_16000_tokens_is_scored_whole(trainer_on):
    thinking = "\n\n".join(problem["solution"].rpartition("\n\n")[0] for problem in word_problems(280))
    trainer = trainer_on([exchange("How many?", f"{thinking}\n</think>\n\n{REPLY}")], max_steps=1)
    trainer.train()
    trace = Trace.from_row(trainer.train_dataset[0])
    scores = trainer.scores[trace.key]
    assert len(scores.fisher) == len(trace.input_ids) > 16000
    assert (scores.fisher[:-1] > 0).all()
    assert len(scores.perplexity) == count_steps(thinking) + 1


def test_evaluation_splits_at_the_tag_and_fails_an_answer_that_is_still_thinking(thinker, tmp_path, monkeypatch):
    tokenizer, caps = AutoTokenizer.from_pretrained(thinker), []
    texts = [FORMS["closing tag"]["content"], "So it may be 7"]

    def stream(self, requests, decoding, share):
        caps.append(decoding.max_new_tokens)
        yield {place: [Completion(text, 90, place == 0)] for place, text in enumerate(texts)}

    monkeypatch.setattr(LocalSampler, "stream", stream)
    evaluate(thinker, [{"question": f"Q{place}", "answer": "7"} for place in range(2)], ["bare"], tmp_path)
    reply = len(tokenizer.encode(f"\n\n{REPLY}", add_special_tokens=False)) + 1
    answers = read_jsonl(tmp_path / "answers.jsonl")
    assert [(row["correct"], row["thinking_tokens"]) for row in answers] == [(True, 90 - reply), (False, 90)]
    assert caps == [16384] == [HABPipeline.from_pretrained(thinker).max_new_tokens]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_detailed_reply_keeps_its_thinking(trainer_on, name):
    row = {**exchange("3 pens and 4?", FORMS["both tags"]["content"]), "detailed": "<think>\n3 + 4\n</think>\n\n7 pens"}
    trainer = trainer_on([row], template(name), effort="low")
    high = Trace.from_row(trainer.train_dataset[1])
    assert "3 + 4\n</think>\n\n7 pens" in trainer.text_tokenizer.decode(high.input_ids[high.is_reply])
