"""The error that means "change your input"."""

from collections.abc import Sequence

_MOST_NAMED = 10


class InputError(ValueError):
    """A model, dataset, folder or setting cannot be used. The message says where, why and what to do."""


def name_rows(rows: Sequence[int]) -> str:
    """Row numbers for a message: "row 3", "rows 3, 9" or "rows 3, 9, ... and 40 more"."""
    listed = ", ".join(map(str, rows[:_MOST_NAMED]))
    rest = f" and {len(rows) - _MOST_NAMED} more" if len(rows) > _MOST_NAMED else ""
    return f"row{'s' if len(rows) > 1 else ''} {listed}{rest}"
