"""Made-up word problems of one to three operations, so that the examples need no dataset."""

import random

NAMES = ("Ana", "Ben", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana")
THINGS = ("apples", "books", "coins", "marbles", "pencils", "shells", "stamps", "stickers")
GAINS = ("buys", "finds", "wins")
LOSSES = ("loses", "sells", "gives away")


def word_problems(count: int, seed: int = 0) -> list[dict[str, str]]:
    """Different rows of `question`, `answer` and a wordy `solution`."""
    rng = random.Random(seed)
    problems: dict[str, dict[str, str]] = {}
    while len(problems) < count:
        problem = _problem(rng)
        problems[problem["question"]] = problem
    return list(problems.values())


def _problem(rng: random.Random) -> dict[str, str]:
    name, things, total = rng.choice(NAMES), rng.choice(THINGS), rng.randint(4, 20)
    story = [f"{name} has {total} {things}."]
    steps = [f"Let us go through the story slowly. We need to keep track of the {things} that {name} has."]
    for _ in range(rng.choice((1, 1, 2, 2, 3))):
        change = rng.randint(2, 9)
        gains = change >= total or rng.random() < 0.5
        verb, sign, after = (
            (rng.choice(GAINS), "+", total + change) if gains else (rng.choice(LOSSES), "-", total - change)
        )
        story.append(f"{name} {verb} {change} {things}.")
        reason = "That makes more of them, so we must add." if gains else "That leaves fewer, so we must subtract."
        steps.append(f"Next, {name} {verb} some {things}. {reason} We get {total} {sign} {change} = {after}.")
        total = after
    return {
        "question": f"{' '.join(story)} How many {things} does {name} have now?",
        "answer": str(total),
        "solution": "\n\n".join([*steps, f"The answer is {total}."]),
    }
