"""The error that means "change your input"."""

from collections.abc import Sequence


class InputError(ValueError):
    """A model, dataset, folder or setting cannot be used. The message says where, why and what to do."""


def name_rows(rows: Sequence[int], most: int = 10) -> str:
    """Row numbers for a message: "row 3", "rows 3, 9" or "rows 3, 9, ... and 40 more"."""
    listed = ", ".join(map(str, rows[:most]))
    rest = f" and {len(rows) - most} more" if len(rows) > most else ""
    return f"row{'s' if len(rows) > 1 else ''} {listed}{rest}"
