"""Turn a YAML recipe into flags, so that its values pass the same checks."""

import json
import re
from argparse import Action, ArgumentError, ArgumentParser
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from hab_trainer.errors import InputError

# Both come with text that is copied from a page.
_CODE_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)
_NO_BREAK_SPACES = re.compile(r"(?:^|(?<=[:-]))\xa0+", re.MULTILINE)


def recipe_flags(recipe: Path, parser: ArgumentParser) -> list[str]:
    """An empty value leaves the default. So does null, for a flag that cannot be none."""
    actions, flags, seen = parser._option_string_actions, [], set()
    for line, name, value in _entries(recipe):
        where, flag = f"{recipe}, line {line}", f"--{name}"
        if flag not in actions or name in ("config", "help"):
            near = get_close_matches(flag.lower(), actions.keys() - {"--config", "--help"}, 1)
            hint = f" Did you mean `{near[0][2:]}`?" if near else ""
            raise InputError(f"{where}: there is no setting `{name}`.{hint}")
        action, is_null = actions[flag], str(value).lower() in ("null", "~")
        if action.dest in seen:
            raise InputError(f"{where}: `{name}` is set a second time. Remove one.")
        seen.add(action.dest)
        if value in ("", []) or (is_null and not _takes_none(parser, action)):
            continue
        if action.nargs == 0:
            flags += [flag] * (str(value).lower() in ("true", "yes"))
            continue
        typed = value if isinstance(value, list) else ["none" if is_null else value]
        words = [word if isinstance(word, str) else json.dumps(_with_numbers(word)) for word in typed]
        if len(words) > 1 and action.nargs not in ("+", "*"):
            raise InputError(f"{where}: `{name}` takes one value, not a list.")
        try:
            parser._get_values(action, list(words))
        except ArgumentError as error:
            raise InputError(f"{where}: `{name}`: {error.message}") from error
        flags += [f"{flag}={words[0]}"] if len(words) == 1 else [flag, *words]
    return flags


def _entries(recipe: Path) -> list[tuple[int, str, Any]]:
    """Each setting's line, name and value. The base loader leaves a value as it was typed."""
    try:
        text = _NO_BREAK_SPACES.sub(lambda run: " " * len(run[0]), _CODE_FENCE.sub("", recipe.read_text("utf-8-sig")))
        root, values = yaml.compose(text, yaml.BaseLoader), yaml.load(text, yaml.BaseLoader)
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read {recipe}: {error}. Save it as UTF-8.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{recipe} is not valid YAML: {error}".replace('in "<unicode string>", ', "")) from error
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{recipe} holds no settings. It needs lines such as `learning_rate: 2e-5`.")
    return [(key.start_mark.line + 1, key.value, values[key.value]) for key, _ in root.value]


def _takes_none(parser: ArgumentParser, action: Action) -> bool:
    with suppress(ArgumentError):
        return parser._get_values(action, ["none"]) is None
    return False


def _with_numbers(value: Any) -> Any:
    """No flag gives a type to what is inside a mapping."""
    if isinstance(value, dict):
        return {name: _with_numbers(own) for name, own in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    with suppress(ValueError):
        return json.loads(value)
    return value
