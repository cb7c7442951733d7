import pytest
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples.word_problems import word_problems
from hab_trainer import DepthScheme, HABPipeline, InputError, evaluate
from hab_trainer.evaluation import bench
from hab_trainer.method.local import load_sampler
from tests import toy

QUESTIONS = [problem["question"] for problem in word_problems(12, seed=5)]


@pytest.fixture(scope="module")
def pipeline(hab_folder):
    return HABPipeline.from_pretrained(hab_folder, dtype="float32")


def test_one_question_gives_a_solution_and_a_list_gives_a_list(pipeline):
    solutions = pipeline(QUESTIONS, max_new_tokens=80)
    assert solutions == [pipeline(question, max_new_tokens=80) for question in QUESTIONS]
    assert pipeline([]) == []


def test_stock_peft_with_the_documented_prompt_gives_the_same_answer(pipeline, hab_folder, toy_model):
    solution = pipeline(QUESTIONS[0], max_new_tokens=80)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(toy_model), hab_folder)
    tokenizer = AutoTokenizer.from_pretrained(hab_folder)
    chat = [{"role": "user", "content": f"{QUESTIONS[0]}\n{DepthScheme(3, 4).instruction(solution.depth)}"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**prompt, max_new_tokens=80, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    assert (solution.text, solution.num_tokens) == (tokenizer.decode(output, skip_special_tokens=True), len(output))


def test_stage_two_leaves_the_router_as_it_was(pipeline, router_folder):
    depths = HABPipeline.from_pretrained(router_folder, dtype="float32").route(QUESTIONS)
    assert len(set(depths)) > 1
    assert pipeline.route(QUESTIONS) == depths


def test_a_model_without_a_router_gets_the_bare_question(toy_model):
    solution = HABPipeline.from_pretrained(toy_model, dtype="float32")(toy.PROBLEMS[0]["question"])
    assert (solution.text, solution.answer, solution.depth) == (
        toy.PROBLEMS[0]["solution"],
        toy.PROBLEMS[0]["answer"],
        None,
    )


def test_bad_questions_are_named(pipeline):
    with pytest.raises(InputError, match="Question 2 must be text"):
        pipeline(["Fine?", " "])
    with pytest.raises(InputError, match="Unknown depth"):
        pipeline("Fine?", depth="tiny")


def test_evaluate_asks_the_base_model_for_the_baselines(hab_folder, toy_model):
    bare, hab = evaluate(hab_folder, toy.PROBLEMS, ["bare", "hab"], max_new_tokens=200, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(toy_model)
    unseen = [problem for problem in toy.PROBLEMS if problem not in word_problems(256, seed=1)]
    lengths = [len(tokenizer.encode(problem["solution"])) + 1 for problem in unseen]
    assert (bare["accuracy"], bare["mean_tokens"], bare["cut_off"]) == (1, pytest.approx(sum(lengths) / len(unseen)), 0)
    assert hab["mean_tokens"] < bare["mean_tokens"]


def test_the_baselines_ask_the_revision_that_the_adapter_was_trained_on(budget_trainer, monkeypatch):
    trainer, asked = budget_trainer({"peft_config": toy.lora(revision="v1")}), []
    trainer.save_model()
    monkeypatch.setattr(bench, "load_sampler", lambda *args: asked.append(args[1]) or load_sampler(*args))
    evaluate(trainer.args.output_dir, toy.PROBLEMS[:1], ["bare"], max_new_tokens=2)
    assert asked == [{"revision": "v1"}]
