"""One HTML page that needs no other file, no network and no script."""

from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hab_trainer.evaluation import plots, tables
from hab_trainer.evaluation.results import Answer, Facts, Problems, by_problem, routed_depths
from hab_trainer.text.baselines import PROMPT_BASELINES
from hab_trainer.text.depth import DEPTHS, DepthScheme
from hab_trainer.text.steps import count_steps

_EXAMPLES = 5
_MOST_LISTED = 100


def render_report(answers: Sequence[Answer], facts: Facts, results: Sequence[tables.Result]) -> str:
    methods = by_problem(answers)
    compared = [row for row in results if row["method"] != facts.baseline]
    # The page is about HAB, or else the first method that is not the baseline.
    main = min(compared, key=lambda row: row["method"] != "hab", default=None)
    problems = zip(methods[facts.baseline], methods[main["method"]], strict=True) if main else ()
    pairs = [list(zip(*samples, strict=True)) for samples in problems]
    lost = [max(own, key=_loss) for own in pairs if sum(map(_loss, own)) > 0]
    lengths = {name: [row["num_tokens"] for samples in own for row in samples] for name, own in methods.items()}
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    environment.filters["image"] = lambda svg: f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    return environment.get_template("report.html").render(
        facts=facts,
        samples=len(methods[facts.baseline][0]),
        tables=tables,
        results=results,
        main=main,
        others=[row for row in compared if row is not main],
        by_depth=tables.part_of(results, "by_depth"),
        by_difficulty=tables.part_of(results, "by_difficulty"),
        scatter=plots.accuracy_against_tokens(results),
        violins=plots.length_distributions(lengths),
        confusion=_confusion(methods, facts),
        examples=[own[0] for own in pairs if all(answer["correct"] for answer in own[0])][:_EXAMPLES],
        lost=lost,
        gained=sum(sum(map(_loss, own)) < 0 for own in pairs),
        most_listed=_MOST_LISTED,
    )


def _loss(pair: tuple[Answer, Answer]) -> int:
    return pair[0]["correct"] - pair[1]["correct"]


def _confusion(methods: Mapping[str, Problems], facts: Facts) -> dict[str, Any]:
    """Counts by the depth of the base model's correct answer of fewest steps, then by the router's choice."""
    depths = routed_depths(methods)
    if not (facts.depth_scheme and depths):
        return {}
    scheme, counts = DepthScheme.parse(facts.depth_scheme), Counter[tuple[str, str | None]]()
    base = [own for name, own in methods.items() if name in PROMPT_BASELINES and name != "answer_only"]
    for place, routed in enumerate(depths):
        steps = [count_steps(row["text"]) for own in base for row in own[place] if row["correct"] and row["finished"]]
        counts[scheme.depth(min(steps)) if steps else "unsolved", routed] += 1
    return {needed: {routed: counts[needed, routed] for routed in DEPTHS} for needed in (*DEPTHS, "unsolved")}
