import pytest

from hab_trainer.data.outlining import Outliner
from hab_trainer.text.answers import extract_answer, find_answer
from tests.pruning_checks import faults, outline, prune
from tests.shared_data import graded_traces, needs_shared_data

FILES = [
    "gsm8k_qwen25_7b.jsonl",
    "gsm8k_gpt3_graded.jsonl",
    "math_qwen_8_samples.jsonl",
    "gsm8k_r1_distill_32b.json",
    "gsm8k_deepseek_r1.json",
]


@needs_shared_data
@pytest.mark.parametrize("name", FILES)
def test_pruning_keeps_what_must_survive(smol_tokenizer, name):
    outliner, broken, tightest = Outliner(smol_tokenizer), [], []
    for number, (question, solution, *_) in enumerate(graded_traces(name)):
        trace = outline(outliner, question, solution)
        for unit in ("sentence", "word"):
            for retention in (0.7, 0.5, 0.3):
                result = prune(smol_tokenizer, trace, retention, unit, seed=number)
                found = faults(solution, result.text)
                found += ["EOS"] * (result.last_token != smol_tokenizer.eos_token_id)
                found += ["answer"] * (
                    find_answer(solution) is not None and extract_answer(result.text) != extract_answer(solution)
                )
                broken += [(number, unit, retention, found)] * bool(found)
                tightest += [result] * ((unit, retention) == ("sentence", 0.3))
    assert broken == []
    share = sum(result.kept for result in tightest) / sum(result.total for result in tightest)
    print(f"{name}: {len(tightest)} traces, {share:.3f} of the tokens kept at 0.3")
    if name == "gsm8k_qwen25_7b.jsonl":
        assert share <= 0.45
