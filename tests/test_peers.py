import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import DistilBertConfig, DistilBertForSequenceClassification

from benchmarks import adapter_alone
from benchmarks.peers import __main__ as peers
from benchmarks.peers.grades import compare
from benchmarks.peers.o1_pruner import clipped_loss, rewards
from benchmarks.peers.skeleton import CAPS, skeleton_of_thought
from benchmarks.peers.sketch import STYLES, sketch_of_thought
from benchmarks.peers.tokenskip import compress
from hab_trainer import evaluate
from hab_trainer.errors import InputError
from hab_trainer.evaluation.bench import Reply
from hab_trainer.evaluation.tables import BRIEF, table
from hab_trainer.method.generation import Decoding
from hab_trainer.storage import read_jsonl, write_jsonl
from tests import toy


class Scripted:
    """A bench whose model goes on from each prompt with the next of these texts, at 10 tokens and a second each."""

    decoding = Decoding()

    def __init__(self, *texts):
        self.texts, self.prompts = iter(texts), []

    def ask(self, prompts, **changes):
        self.prompts += prompts
        return [Reply(prompt[-1]["content"] + next(self.texts), 10, 2, True, 1.0) for prompt in prompts]


def test_one_command_trains_and_tests_every_peer(run_flags, tmp_path, capsys):
    names = ["bare", "hab", "skeleton_of_thought", "sketch_of_thought", "tokenskip", "o1_pruner", "shortest_correct"]
    flags = [
        *run_flags,
        "--output_dir",
        str(tmp_path),
        "--max_steps",
        "3",
        "--sketch_style",
        "symbols",
        "--o1_samples",
        "3",
    ]
    # At a lower temperature all samples are alike, and O1-Pruner has nothing to prefer.
    peers.main([*flags, "--temperature", "1.5", "--json", "--methods", *names, "hab_random_scores"])
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["method"] for row in results] == [*names, "hab_random_scores"]
    assert table(compare([tmp_path / "peers/grades.csv"], None, None), BRIEF) == table(results, BRIEF)
    assert "| O1-Pruner | " in (tmp_path / "peers/table.md").read_text()
    assert "TokenSkip" in (tmp_path / "peers/plot.svg").read_text()
    grades = (tmp_path / "peers/grades.csv").read_text()
    assert len(grades.splitlines()) == 1 + 5 * (len(names) + 1)
    assert " " not in grades
    adapters = list(tmp_path.glob("work/*/adapter_model.safetensors"))
    assert sorted(path.parent.name.partition("-")[0] for path in adapters) == [
        "budget",
        "budget",
        "o1",
        "router",
        "shortest",
        "tokenskip",
    ]
    assert all(weights.any() for path in adapters for name, weights in load_file(path).items() if "lora_B" in name)


def test_a_training_seed_changes_the_weights_and_keeps_the_samples(run_flags, finished_run, tmp_path):
    folder = shutil.copytree(finished_run, tmp_path / "run")
    samples = (folder / "work/portfolio.jsonl").read_bytes()
    for seed in ("1", "2"):
        flags = ["--max_steps", "1", "--training_seed", seed, "--methods", "hab", "--max_eval_problems", "1"]
        peers.main([*run_flags, "--output_dir", str(folder), *flags])
    assert (folder / "work/portfolio.jsonl").read_bytes() == samples
    assert len({path.read_bytes() for path in folder.glob("work/budget-*/adapter_model.safetensors")}) == 3


def test_stock_peft_is_counted_and_graded_as_the_adapter_alone_is(hab_folder, tmp_path, capsys):
    problems = tmp_path / "problems.jsonl"
    write_jsonl(problems, [{"question": f"Ann has {n} pens. How many pens?", "answer": str(n)} for n in (3, 5, 120)])
    flags = ["--model", hab_folder, "--dataset", problems, "--output_dir", tmp_path / "stock", "--max_new_tokens", 90]
    adapter_alone.main(list(map(str, flags)))
    assert capsys.readouterr().out.count(" tokens)") == len(adapter_alone.UNLIKE)
    evaluate(hab_folder, problems, ["adapter_only"], tmp_path / "ours", 90, dtype="float32")
    stock, ours = (
        [(row["text"], row["num_tokens"], row["finished"], row["correct"]) for row in read_jsonl(path)]
        for path in (tmp_path / "stock/answers.jsonl", tmp_path / "ours/answers.jsonl")
    )
    assert stock == ours
    assert any(finished for _, _, finished, _ in stock)


def grade_file(path, *rows):
    path.write_text("\n".join(["method,problem,correct,num_tokens,finished,solve_rate", *rows]))
    return path


def test_pieces_of_grades_are_paired_by_problem(tmp_path):
    first = grade_file(tmp_path / "1.csv", "bare,a,True,100,True,", "bare,b,False,300,False,", "bare,c,True,9,True,")
    second = grade_file(tmp_path / "2.csv", "hab,b,True,60,True,", "hab,a,True,20,True,", "bare,a,True,100,True,")
    bare, hab = compare([first, second], None, None)
    assert (bare["problems"], bare["mean_tokens"], bare["cut_off"]) == (2, 200, 0.5)
    assert (hab["accuracy_change"], hab["token_ratio"], hab["token_ratio_interval"]) == (0.5, 0.2, [0.2, 0.2])
    assert compare([first, second], ["bare"], None)[0]["problems"] == 3


@pytest.mark.parametrize(
    "file", sorted(Path(peers.__file__).parents[1].glob("grades/*.csv")), ids=lambda file: file.stem
)
def test_each_committed_file_of_grades_gives_a_table(file):
    results = compare([file], None, None)
    assert len(results) > 1
    assert all(row["problems"] >= 30 for row in results)


def test_repeats_are_averaged_within_each_problem(tmp_path):
    shared = ["bare,a,True,100,True,", "bare,b,True,100,True,", "hab,a,True,20,True,"]
    first = grade_file(tmp_path / "1.csv", *shared, "hab,b,True,20,True,")
    second = grade_file(tmp_path / "2.csv", *shared, "hab,b,False,60,True,")
    _, hab = compare([first, second], None, None, repeats=True)
    assert (hab["problems"], hab["accuracy_change"], hab["mean_tokens"]) == (2, -0.25, 30)


@pytest.mark.parametrize(
    ("row", "cause"), [("bare,a,False,100,True,", "another run"), ("hab,b,True,5,True,", "No problem")]
)
def test_pieces_that_do_not_fit_are_refused(tmp_path, row, cause):
    files = [grade_file(tmp_path / "1.csv", "bare,a,True,100,True,"), grade_file(tmp_path / "2.csv", row)]
    with pytest.raises(InputError, match=cause):
        compare(files, None, None)


def test_skeleton_of_thought_expands_each_point_and_pays_for_all_stages():
    bench = Scripted(" Add pens\n2. Halve them\nDone.", ": 3 + 5 = \\boxed{8}.", ": 8 / 2 = 4.", " 4.")
    (reply,) = skeleton_of_thought(CAPS, bench, ["How many?"])
    assert reply.text == "1. Add pens: 3 + 5 = {8}.\n2. Halve them: 8 / 2 = 4.\nThe answer is 4."
    assert (reply.num_tokens, reply.seconds) == (40, 4)
    assert "3 + 5" not in str(bench.prompts[2])


def test_sketch_of_thought_takes_the_classifiers_style(tmp_path):
    tokenizer, bench = toy.build_tokenizer(), Scripted("")
    shape = {"dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 1}
    classifier = DistilBertForSequenceClassification(DistilBertConfig(vocab_size=len(tokenizer), num_labels=3, **shape))
    classifier.classifier.bias.data[1] = 10
    classifier.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert sketch_of_thought(str(tmp_path), bench, ["Why?"])[0].seconds > 1
    assert bench.prompts[0][0]["content"].startswith(STYLES["concepts"][0])


def test_tokenskip_compresses_the_reasoning_and_keeps_the_answer(smol_tokenizer):
    solution = "First of all we take the 3.5 apples and then we add the 4 that he was given.\n\nThe answer is 7.5."
    whole, half = compress([(solution, 1.0), (solution, 0.5)], smol_tokenizer)
    assert (whole, "3.5" in half, half.endswith("\n\nThe answer is 7.5.")) == (solution, True, True)
    assert len(half) < 0.75 * len(solution)


def test_o1_pruners_reward_and_loss():
    # The mean length is 200 and the mean accuracy 2/3. The first sample's reward is clipped.
    assert rewards([20, 200, 380], [True, False, True]) == pytest.approx([4, -4 / 3, 200 / 380 - 1 + 2 / 3])
    log_ratio = torch.tensor([math.log(1.5), math.log(1.5), math.log(0.5)], requires_grad=True)
    loss = clipped_loss(log_ratio, torch.tensor([1.0, -1.0, -1.0]))
    loss.backward()
    assert loss.item() == pytest.approx((-1.2 + 1.5 + 0.8) / 3)
    assert log_ratio.grad.tolist() == pytest.approx([0, 0.5, 0])
