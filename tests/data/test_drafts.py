from datasets import Dataset

from hab_trainer import is_correct, prepare_budget_dataset
from hab_trainer.data.drafts import sample_drafts
from hab_trainer.data.problems import Problem
from hab_trainer.method.generation import Completion

SAMPLES = {
    "Solved?": [
        Completion("#### 5", 3, True),
        Completion("3 + 4 = 7", 4, False),
        Completion("1 + 2 = 3; 3 + 4 = 7. #### 7", 19, True),
        Completion("3 + 4 = 7. #### 7", 12, True),
    ],
    "Brief already?": [Completion("3 + 4 = 7. #### 7", 12, True)],
}


def test_a_draft_is_the_shortest_whole_correct_sample_and_shorter_than_its_trace():
    traces = [("Unsolved?", False, 50), ("Solved?", True, 50), ("Brief already?", True, 12)]
    portfolio = Dataset.from_list(
        [{"question": q, "completion": "7", "correct": c, "num_tokens": n, "num_steps": 1} for q, c, n in traces]
    )
    problems = [Problem(question, "7") for question, *_ in traces]
    drafts = sample_drafts(
        lambda requests: [SAMPLES[request.prompt[-1]["content"]] for request in requests],
        problems,
        portfolio,
        4,
        is_correct,
    )
    questions = [row["prompt"][0]["content"] for row in prepare_budget_dataset(portfolio)]
    assert dict(zip(questions, drafts.texts, strict=True)) == {"Solved?": "3 + 4 = 7. #### 7", "Brief already?": ""}
    assert drafts.sampled_tokens == 50
