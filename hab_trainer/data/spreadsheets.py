"""The rows of a CSV, TSV or Excel file, as people save them: with a title, blank rows, or semicolons."""

import csv
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from hab_trainer.errors import InputError, name_rows

logger = logging.getLogger(__name__)

NumberedRows = Iterator[tuple[int, dict[str, Any]]]

_DELIMITERS = ",;\t"
_HEADER_WITHIN = 30  # Rows.


def header_name(cell: Any) -> str:
    """A column's name, whatever its letter case, its kind of spaces and the coding of its accents."""
    return " ".join(unicodedata.normalize("NFKC", _name(cell)).lower().split())


def read_delimited(path: Path, known_columns: Collection[str], longest_cell: int) -> NumberedRows:
    """The delimiter is the one under which a header shows. `csv.Sniffer` is misled by the commas in questions."""
    csv.field_size_limit(max(longest_cell, csv.field_size_limit()))
    with path.open(encoding="utf-8-sig") as lines:
        top = list(islice(lines, _HEADER_WITHIN))
        try:
            merits = {}
            for delimiter in _DELIMITERS:
                reader = csv.reader(top, delimiter=delimiter)
                merits[delimiter] = _header(list(reader), known_columns)[1]
            lines.seek(0)
            reader = csv.reader(lines, delimiter=max(merits, key=merits.__getitem__), strict=True)
            rows = list(_under_header(str(path), reader, known_columns))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check the quotes there and above.") from error
    # Many programs write tabs with no quoting, so there a quotation mark can swallow the rows that follow it.
    swallowing = [number for number, row in rows if any({"\t", "\n"} <= set(cell or "") for cell in row.values())]
    if swallowing and reader.dialect.delimiter == "\t":
        logger.warning("%s, %s: a quoted cell holds tabs and line breaks. Are those rows?", path, name_rows(swallowing))
    yield from rows


def read_workbook(path: Path, sheet: str | None, known_columns: Collection[str]) -> NumberedRows:
    # Slow to import, and other files do without it.
    from openpyxl import load_workbook

    try:
        workbook = load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError) as error:
        raise InputError(f"{path} is no Excel workbook, or has a password. Save it again as .xlsx.") from error
    with closing(workbook):

        def rows(name: str) -> Iterator[list[Any]]:
            # Some programs record a wrong size, which would hide rows.
            workbook[name].reset_dimensions()
            return ([_as_shown(cell) for cell in row] for row in workbook[name].iter_rows())

        names = [own.title for own in workbook.worksheets]
        with_header = [name for name in names if _header(list(islice(rows(name), _HEADER_WITHIN)), known_columns)[1][0]]
        chosen = [name for name in names if name == sheet] if sheet else with_header or names[:1]
        if len(chosen) != 1:
            raise InputError(
                f"{path} has the sheets {', '.join(names)}. Choose one, as in {path}[{(chosen or names)[0]}]."
            )
        yield from _under_header(str(path), rows(chosen[0]), known_columns)


def _as_shown(cell: Any) -> Any:
    """Excel stores 50% as 0.5, 3/4 as 0.75, and 025 as 25."""
    if cell.data_type == "e":
        return None
    if isinstance(cell.value, bool) or not isinstance(cell.value, int | float):
        return cell.value
    # Excel itself shows no more digits, so 0.1 + 0.2 is 0.3.
    number, style = Decimal(f"{cell.value:.15g}"), cell.number_format
    if "?/" in style and float(fraction := Fraction(number).limit_denominator(999)) == cell.value:
        return str(fraction)
    unit = "%" * style.endswith("%")
    number = (number * 100).normalize() if unit else number
    # A format may add zeros, but digits that it hides are part of the answer.
    decimals = re.search(r"\.(0+)", style)
    places = max(len(decimals[1]) if decimals else 0, -int(number.as_tuple().exponent))
    grouping = "," * ("#,#" in style)
    return f"{number:{grouping}.{places}f}{unit}".zfill(len(style) if set(style) == {"0"} else 0)


def _header(top: Sequence[Sequence[Any]], known_columns: Collection[str]) -> tuple[int, tuple[int, int]]:
    """The place of the row with the most known names, or else of the first filled one; and its merit as a header."""
    names = [[header_name(cell) for cell in row if _name(cell)] for row in top]
    known = [len(set(row).intersection(known_columns)) for row in names]
    place = max(range(len(top)), key=lambda own: (known[own], bool(names[own])), default=0)
    return place, (known[place], len(names[place])) if top else (0, 0)


def _under_header(name: str, table: Iterable[Sequence[Any]], known_columns: Collection[str]) -> NumberedRows:
    rows = list(table)
    place, _ = _header(rows[:_HEADER_WITHIN], known_columns)
    header = [_name(cell) for row in rows[place : place + 1] for cell in row]
    if twice := [
        column for column, count in Counter(header).items() if count > 1 and header_name(column) in known_columns
    ]:
        raise InputError(f'{name}, row {place + 1}: two columns are named "{twice[0]}". Rename one.')
    for number, cells in enumerate(rows[place + 1 :], place + 2):
        if any(map(_name, cells[len(header) :])):
            raise InputError(
                f"{name}, row {number}: more cells than the header has. Name that column, or quote the text."
            )
        # Files that were joined repeat their header.
        if any(map(_name, cells)) and list(map(_name, cells)) != header:
            yield number, dict.fromkeys(header) | dict(zip(header, cells, strict=False))


def _name(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()
