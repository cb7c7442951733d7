"""Turn a YAML recipe into flags, so that its values pass the same checks."""

import json
import re
from argparse import ArgumentError, ArgumentParser
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

import yaml

from hab_trainer.errors import InputError

_CODE_FENCE = re.compile(rb"^```\w*[ \t]*(?=\r?$)", re.MULTILINE)
_NO_BREAK_SPACE = "\xa0".encode()


def recipe_flags(recipe: Path, parser: ArgumentParser, takes_none: Collection[str]) -> list[str]:
    """An empty value leaves the default. So does null, unless the setting is one of `takes_none`."""
    # Both come with text that is copied from a page.
    loader_input = _CODE_FENCE.sub(b"", recipe.read_bytes().replace(_NO_BREAK_SPACE, b" "))
    try:
        # The base loader leaves each value as it was typed.
        root, values = (read(loader_input, yaml.BaseLoader) for read in (yaml.compose, yaml.load))
    except yaml.YAMLError as error:
        raise InputError(f"{recipe} is not valid YAML: {error}".replace('in "<byte string>", ', "")) from error
    if not isinstance(values, dict):
        raise InputError(f"{recipe} holds no settings. It needs lines such as `learning_rate: 2e-5`.")
    actions, flags, seen = parser._option_string_actions, [], set()
    for key, _ in root.value:
        name, value, where = key.value, values[key.value], f"{recipe}, line {key.start_mark.line + 1}"
        if name in seen:
            raise InputError(f"{where}: `{name}` is set a second time. Remove one.")
        seen.add(name)
        if (flag := f"--{name}") not in actions:
            hint = "".join(f" Did you mean `{near[2:]}`?" for near in get_close_matches(flag.lower(), actions, 1))
            raise InputError(f"{where}: there is no setting `{name}`.{hint}")
        is_null = str(value).lower() in ("null", "~")
        if value == "" or (is_null and actions[flag].dest not in takes_none):
            continue
        words = value if isinstance(value, list) else ["none" if is_null else value]
        words = [word if isinstance(word, str) else json.dumps(word) for word in words]
        if len(words) != 1 and actions[flag].nargs not in ("+", "*"):
            raise InputError(f"{where}: `{name}` takes one value, not a list.")
        try:
            parser._get_values(actions[flag], list(words))
        except ArgumentError as error:
            raise InputError(f"{where}: `{name}`: {error.message}") from error
        flags += [f"{flag}={words[0]}"] if len(words) == 1 else [flag, *words]
    return flags
