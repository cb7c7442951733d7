"""The methods that `evaluate` knows by name."""

from collections.abc import Callable, Sequence
from functools import partial

from hab_trainer.errors import InputError
from hab_trainer.evaluation.bench import Bench, Method, Reply, Subject
from hab_trainer.text.baselines import PROMPT_BASELINES
from hab_trainer.text.depth import DEPTHS
from hab_trainer.text.effort import EFFORTS
from hab_trainer.text.prompts import Messages, build_prompt, steered_prompt


def prompted(prompt: Callable[[str], Messages], bench: Bench, questions: Sequence[str]) -> list[Reply]:
    return bench.ask(list(map(prompt, questions)))


def routed(
    bench: Bench,
    questions: Sequence[str],
    model: str | None = None,
    adapter: bool = True,
    effort: str | None = None,
    with_router: bool | None = None,
) -> list[Reply]:
    """The router of `model`, by default the one evaluated, steers its adapter or else the base model.

    Unless `with_router` says otherwise, a router that is off is not asked.
    """
    subject, model = bench.subject, model or bench.subject.name
    asks_router = subject.routes if with_router is None else with_router
    routes = bench.route(questions, model) if asks_router else [(None, 0.0)] * len(questions)
    prompts = [
        steered_prompt(question, subject.scheme, depth, effort, subject.dial)
        for question, (depth, _) in zip(questions, routes, strict=True)
    ]
    pairs = zip(bench.ask(prompts, model if adapter else None), routes, strict=True)
    return [reply._replace(depth=depth).plus_seconds(seconds) for reply, (depth, seconds) in pairs]


def at_depth(depth: str | None, bench: Bench, questions: Sequence[str]) -> list[Reply]:
    """The adapter without its router. With no depth it gets the bare question."""
    scheme = bench.subject.scheme
    instruction = scheme.instruction(depth) if scheme and depth else None
    replies = bench.ask([build_prompt(question, instruction) for question in questions], bench.subject.name)
    return [reply._replace(depth=depth) for reply in replies]


def at_each_effort(with_router: bool | None = None) -> dict[str, Method]:
    return {f"effort_{effort}": partial(routed, effort=effort, with_router=with_router) for effort in EFFORTS}


_BASELINES: dict[str, Method] = {name: partial(prompted, prompt) for name, prompt in PROMPT_BASELINES.items()}
_TRAINED: dict[str, Method] = {"hab": routed, "adapter_only": partial(at_depth, None)}
_WITH_ROUTER: dict[str, Method] = {
    **{f"hab_{depth}": partial(at_depth, depth) for depth in DEPTHS},
    "hab_routed": partial(routed, with_router=True),
    "router_only": partial(routed, adapter=False, with_router=True),
}
AT_EACH_EFFORT = at_each_effort()
METHODS = _BASELINES | _TRAINED | _WITH_ROUTER | AT_EACH_EFFORT
DEFAULT_METHODS = ("bare", "cot", "hab")


def find_method(name: str, subject: Subject | None = None) -> Method:
    """With a `subject`, a method that needs what it lacks is refused."""
    if name not in METHODS:
        raise InputError(f"Unknown method {name!r}. Use {', '.join(METHODS)}.")
    if subject and name not in _BASELINES and not subject.config:
        raise InputError(f'{subject.name} was not trained with HAB. Leave "{name}" out of `methods`.')
    if subject and name in _WITH_ROUTER and not subject.scheme:
        raise InputError(f'{subject.name} was trained without a router. Leave "{name}" out of `methods`.')
    if subject and name in AT_EACH_EFFORT and not subject.dial:
        raise InputError(f'{subject.name} was trained without an effort dial. Leave "{name}" out of `methods`.')
    return METHODS[name]
