"""Find the grader that a user names."""

import pkgutil
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

from hab_trainer.errors import InputError
from hab_trainer.text.grading import is_correct

Grader = Callable[[str, str], bool]


def load_grader(grader: str | Grader | None) -> Grader:
    """`is_correct` by default. A user's function, "file.py:function" or "module:function", is checked as it runs."""
    function = _find(grader) if isinstance(grader, str) else grader
    if function is None or function is is_correct:
        return is_correct

    def grade(completion: str, answer: str) -> bool:
        case = f"the answer {answer[:40]!r} and the solution that ends {completion[-60:]!r}"
        try:
            verdict = function(completion, answer)
        except Exception as error:
            raise InputError(f"The grader raised {error!r} on {case}. What was generated is kept.") from error
        if verdict not in (True, False):
            raise InputError(f"The grader must return True or False, but returned {verdict!r:.40} on {case}.")
        return bool(verdict)

    return grade


def _find(name: str) -> Grader:
    source, _, function = name.rpartition(":")
    try:
        if source.endswith(".py"):
            path = Path(source).expanduser().resolve()
            # As for a script, so that it can import its neighbours.
            sys.path.append(str(path.parent))
            found = runpy.run_path(str(path))[function]
        else:
            found = pkgutil.resolve_name(name)
    except (OSError, ImportError, SyntaxError, KeyError, AttributeError, ValueError) as error:
        raise InputError(f'Cannot load the grader {name!r} ({error!r}). Name it as "file.py:function".') from error
    if not callable(found):
        raise InputError(f'The grader {name!r} is no function. Name it as "file.py:function".')
    return found
