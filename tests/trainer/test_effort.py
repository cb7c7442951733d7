import json
import shutil
from collections import Counter
from statistics import fmean

import pytest
import torch
from datasets import Dataset

from examples.word_problems import word_problems
from hab_trainer import HABPipeline, InputError, prepare_budget_dataset
from hab_trainer.data.datasets import longest_solutions
from hab_trainer.data.training_record import question_mark
from hab_trainer.method.losses import at_effort
from hab_trainer.method.trace import Trace
from hab_trainer.storage import fingerprint
from hab_trainer.text.effort import EFFORTS, LINES
from hab_trainer.trainer.rows import collate
from tests import toy

QUESTIONS = [problem["question"] for problem in toy.PROBLEMS[:6]]


def mean_tokens(solutions):
    return fmean(solution.num_tokens for solution in solutions)


def test_efforts_give_back_a_share_of_what_is_pruned_and_only_low_trains_the_allocator():
    retention = torch.full((3, 1), 0.4, requires_grad=True)
    raised = at_effort(retention, torch.tensor(list(EFFORTS.values())))
    raised.sum().backward()
    assert raised.flatten().tolist() == pytest.approx([0.4, 0.7, 1])
    assert retention.grad.flatten().tolist() == [1, 0, 0]


@pytest.mark.parametrize("bare", ["low", "high"])
def test_one_training_gives_three_efforts_and_the_bare_question_gets_its_own(budget_trainer, hab, tmp_path, bare):
    # The toy learns by heart, and can write only what it knows. So its whole solution is the detailed one, a target out
    # of reach keeps the same text in every step, and repeats give each question at every effort.
    chats = [(problem["question"], problem["solution"]) for problem in toy.PROBLEMS[: len(QUESTIONS)]] * 4
    rows = [{"prompt": asked, "completion": text.partition("\n")[2], "detailed": text} for asked, text in chats]
    rows += [row | {"detailed": row["completion"]} for row in rows]
    data = {"train_dataset": Dataset.from_list(rows), "peft_config": toy.lora(r=16, lora_alpha=16)}
    options = {"target_retention": 0.1, "max_steps": 200, "per_device_train_batch_size": 6, "logging_steps": 200}
    trainer = budget_trainer(data, effort=bare, **options)
    trainer.train()
    trainer.save_model()
    logged = trainer.state.log_history[0]
    assert logged["retention_reached"] == pytest.approx(logged["protected_share"], abs=0.02)

    pipeline = HABPipeline.from_pretrained(tmp_path / "hab", dtype="float32")
    tokens = {effort: mean_tokens(pipeline(QUESTIONS, effort=effort, max_new_tokens=200)) for effort in EFFORTS}
    assert 1.1 * tokens["low"] < tokens["medium"] < tokens["high"] / 1.1
    assert mean_tokens(pipeline(QUESTIONS, max_new_tokens=200)) == tokens[bare]
    assert pipeline.plan(["Why?"], effort=bare)[0][1].prompt[0]["content"] == "Why?"
    assert pipeline.plan(["Why?\nShow your working."]) == pipeline.plan(["Why?"], effort="medium")

    _, out, _ = hab("generate", "--model", tmp_path / "hab", "--effort", "medium", "--json", *QUESTIONS)
    assert fmean(json.loads(line)["num_tokens"] for line in out.splitlines()) == pytest.approx(
        tokens["medium"], rel=0.1
    )
    assert all(line in (tmp_path / "hab/README.md").read_text() for line in LINES.values())


def test_with_a_dial_the_low_effort_reaches_the_target_retention(budget_trainer):
    data = {"train_dataset": toy.traces(len(QUESTIONS), seed=0), "peft_config": toy.lora(r=16, lora_alpha=16)}
    trainer = budget_trainer(data, effort="low", max_steps=200, per_device_train_batch_size=6, logging_steps=200)
    trainer.train()
    assert trainer.state.log_history[0]["retention_reached"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("bare", EFFORTS)
def test_half_of_the_rows_are_at_the_bare_questions_effort_and_only_pruned_ones_are_scored(
    budget_trainer, monkeypatch, bare
):
    trainer, scored = budget_trainer(effort=bare, max_steps=1), []
    score = trainer._score
    monkeypatch.setattr(trainer, "_score", lambda traces: scored.extend(traces) or score(traces))
    trainer.train()
    rows = trainer.train_dataset
    assert Counter(rows["restored"]) == {share: 16 if name == bare else 8 for name, share in EFFORTS.items()}
    assert {trace.key for trace in scored} == {Trace.from_row(row).key for row in rows if row["restored"] < 1}


@pytest.mark.parametrize("form", ["messages", "text", "streaming"])
def test_every_form_of_chat_gets_the_efforts_after_its_depth(budget_trainer, router_folder, form):
    rows = toy.traces(4)
    dataset = {
        "messages": rows.map(
            lambda row: {"messages": row["prompt"] + row["completion"]}, remove_columns=rows.column_names
        ),
        "text": rows.map(lambda row: {column: turns[0]["content"] for column, turns in row.items()}),
        "streaming": rows.to_iterable_dataset(),
    }[form]
    trainer = budget_trainer({"train_dataset": dataset}, effort="low", router=router_folder, instruction_share=1.0)
    prepared = list(trainer.train_dataset)
    assert [row["restored"] for row in prepared][::2] == [0] * 4
    asked = {row["restored"]: trainer.text_tokenizer.decode(row["input_ids"]) for row in prepared}
    assert " steps.\nShow your working.<|im_end|>" in asked[0.5]
    assert " steps.\nExplain each step in full.<|im_end|>" in asked[1]
    assert trainer.train().training_loss > 0


def test_every_trained_reply_follows_its_efforts_instruction_once(budget_trainer):
    first, second = map(toy.turns, word_problems(2))
    logged = [{"role": "user", "content": f"{second[0]['content']}\nShow your working."}, second[1]]
    trainer = budget_trainer({"train_dataset": Dataset.from_list([{"messages": first + logged}])}, effort="low")
    high = trainer.text_tokenizer.decode(trainer.train_dataset[1]["input_ids"])
    assert (high.count("Show your working."), high.count("Explain each")) == (0, 2)
    assert question_mark("Why?\nBe fairly brief.") == question_mark("Why?")
    assert question_mark("Why?\nShow your working.") == fingerprint("why?showyourworking.")


def test_a_row_that_is_left_out_is_named_as_the_user_knows_it(budget_trainer, caplog):
    long = {**word_problems(1)[0], "question": "Why? " * 300}
    rows = toy.traces(11).add_item({"prompt": toy.turns(long)[:1], "completion": toy.turns(long)[1:]})
    assert len(budget_trainer({"train_dataset": rows}, effort="low", max_length=500).train_dataset) == 22
    assert "row 12: longer" in caplog.text
    assert "1 of 12 rows" in caplog.text


def test_a_dial_resumes_to_the_weights_of_a_straight_run(budget_trainer, tmp_path):
    straight = budget_trainer(effort="medium", save_strategy="steps", save_steps=2)
    straight.train()
    resumed = budget_trainer(effort="medium", output_dir=tmp_path / "resumed")
    resumed.train(resume_from_checkpoint=str(tmp_path / "hab/checkpoint-2"))
    torch.testing.assert_close(toy.trainable(resumed), toy.trainable(straight), atol=0, rtol=0)


def test_an_effort_that_cannot_be_had_is_refused(budget_trainer, hab_folder):
    with pytest.raises(InputError, match="`effort` must be one of low, medium, high"):
        budget_trainer(effort="max")
    with pytest.raises(InputError, match="without an effort dial"):
        HABPipeline.from_pretrained(hab_folder)("Why?", effort="low")


@pytest.mark.parametrize("later", [{"format_version": 1}, {"format_version": 3, "effort": None, "effort_lines": None}])
def test_a_model_saved_in_an_earlier_format_opens_and_routes(hab_folder, tmp_path, later):
    folder = shutil.copytree(hab_folder, tmp_path / "old")
    saved = json.loads((folder / "hab_config.json").read_text())
    old = {**later, **{key: saved[key] for key in ("kind", "base_model", "depth_scheme")}}
    (folder / "hab_config.json").write_text(json.dumps(old))
    (folder / "routing.json").unlink()
    ((_, request),) = HABPipeline.from_pretrained(folder).plan(["Why?"])
    assert request.prompt[0]["content"].endswith(" steps.")


def test_a_dial_saved_in_format_2_is_asked_in_the_words_that_it_was_trained_on(hab_folder, hab, tmp_path):
    folder = shutil.copytree(hab_folder, tmp_path / "old")
    saved = json.loads((folder / "hab_config.json").read_text())
    old = {"format_version": 2, "effort": "low", **{key: saved[key] for key in ("kind", "base_model", "depth_scheme")}}
    (folder / "hab_config.json").write_text(json.dumps(old))
    assert hab("export", "--model", folder, "--output_dir", tmp_path / "merged")[0] == 0
    for model in (folder, tmp_path / "merged"):
        pipeline = HABPipeline.from_pretrained(model)
        plan = pipeline.plan(["Why?"], effort="medium")
        assert plan[0][1].prompt[0]["content"].endswith(" steps.\nBe fairly brief.")
        assert pipeline.plan(["Why?\nBe fairly brief."]) == plan
        assert pipeline.plan(["Why?\nShow your working."])[0][1].prompt[0]["content"].endswith(" steps.")


@pytest.mark.parametrize("workers", [None, 2])
def test_the_replies_that_add_most_teach_high_effort_and_weigh_no_more_than_the_pruned_ones(budget_trainer, workers):
    whole = [row["completion"][0]["content"] for row in toy.traces(4)]
    detailed = [f"{whole[0]} So 1 + 2 = 3. " * 3, whole[1], f"{whole[2]} Yes.", f"{whole[3]} So 1 + 2 = 3. " * 2]
    data = {"train_dataset": toy.traces(4).add_column("detailed", [text.strip() for text in detailed])}
    trainer = budget_trainer(data, effort="low", max_steps=2, dataset_num_proc=workers)
    others = list(map(Trace.from_row, trainer.train_dataset))[1::2]
    replies = [trainer.text_tokenizer.decode(trace.input_ids[trace.is_reply], True).strip() for trace in others]
    assert replies == [detailed[0].strip(), whole[1], whole[2], detailed[3].strip()]
    assert list(trainer.train_dataset["restored"]) == [0, 1] * 4
    weights = list(trainer.train_dataset["weight"])
    assert weights[::2] == weights[1::2] == list(budget_trainer(data).train_dataset["weight"])
    assert 0 < trainer.train().training_loss < 100


def test_a_problems_detailed_reply_is_its_longest_correct_sample():
    samples = [("b", False, 90), ("a", True, 30), ("b", True, 70), ("a", True, 80), ("a", False, 99), ("c", False, 5)]
    portfolio = Dataset.from_list(
        [{"question": q, "completion": str(n), "correct": c, "num_tokens": n, "num_steps": 1} for q, c, n in samples]
    )
    shortest = [row["completion"][0]["content"] for row in prepare_budget_dataset(portfolio)]
    assert (shortest, longest_solutions(portfolio)) == (["30", "70"], ["80", "70"])


@pytest.mark.parametrize("strategy", ["random", "group_by_length", "sequential"])
def test_a_rows_efforts_are_trained_side_by_side(budget_trainer, strategy):
    options = {"train_sampling_strategy": strategy, "shuffle_dataset": True, "per_device_train_batch_size": 2}
    batches = list(budget_trainer(effort="low", **options).get_train_dataloader())
    questions = [{tuple(row[:20].tolist()) for row in batch["input_ids"]} for batch in batches]
    assert sorted(batch["restored"].tolist() for batch in batches) == [[0, 0.5]] * 8 + [[0, 1]] * 8
    assert {len(own) for own in questions} == {1}
    assert len(set.union(*questions)) > 8


def test_one_reply_to_two_questions_is_scored_for_each(budget_trainer):
    rows = toy.traces(2).map(lambda _: {"completion": toy.traces(1)[0]["completion"]})
    trainer = budget_trainer({"train_dataset": rows}, effort="low", max_steps=1)
    trainer.train()
    first, second = (trainer.scores[Trace.from_row(trainer.train_dataset[row]).key] for row in (0, 2))
    assert not first.perplexity.allclose(second.perplexity)


def test_a_detailed_reply_that_is_no_text_is_refused(budget_trainer):
    with pytest.raises(InputError, match='row 1: "detailed" must be text'):
        budget_trainer({"train_dataset": toy.traces(1).add_column("detailed", [True])}, effort="low")


def test_a_dial_trains_one_row_at_a_time_as_it_does_in_a_batch(budget_trainer):
    options = {"effort": "low", "train_sampling_strategy": "group_by_length", "adam_epsilon": 1e-4}
    batched = budget_trainer(per_device_train_batch_size=8, **options)
    batched.train()
    singly = budget_trainer(per_device_train_batch_size=1, gradient_accumulation_steps=8, **options)
    singly.train()
    torch.testing.assert_close(toy.trainable(singly), toy.trainable(batched), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"target_retention": 0.01}, {"target_retention": 0.8}, {"pruning_unit": "token"}])
def test_each_row_stresses_the_first_token_in_which_it_differs_from_its_other_effort(budget_trainer, options):
    trainer = budget_trainer(effort="low", fixed_efficiency_weight=0.0, **options)
    trainer.before_training()
    rows = trainer.train_dataset.to_list()
    batch = trainer.scored(list(map(Trace.from_row, rows)))
    examples = trainer.pruner(batch, trainer.allocate(batch, collate(rows)["restored"])[1]).examples
    forks = []
    for place, row in enumerate(rows[:8]):
        pairs = zip(examples[place].targets, examples[place ^ 1].targets, strict=False)
        fork = next((index for index, (own, other) in enumerate(pairs) if own != other), None)
        nll = 0 if fork is None else trainer.predictor(trainer.model, [examples[place]]).nll[0][fork].item()
        stressed, plain = (trainer.compute_loss(trainer.model.train(mode), collate([row])) for mode in (True, False))
        added = trainer.args.pareto_weight * 10 * nll / row["weight"]
        assert (stressed - plain).item() == pytest.approx(added, abs=1e-5)
        forks.append(fork)
    assert set(forks) - {None}


@pytest.mark.parametrize("bare", ["low", "high"])
def test_a_detailed_reply_that_is_too_long_does_not_cost_its_problem(budget_trainer, bare):
    data = {"train_dataset": toy.traces(4).add_column("detailed", ["We wait. " * 200] * 4)}
    trainer = budget_trainer(data, effort=bare, max_length=300, max_steps=1)
    assert len(trainer.train_dataset) == 8
    assert max(map(len, trainer.train_dataset["input_ids"])) <= 300
    assert trainer.train().training_loss > 0
