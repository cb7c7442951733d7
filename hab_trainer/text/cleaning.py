"""Put sampled solutions into one plain form before they are counted or trained on."""

import re

from hab_trainer.text.spans import blank, verbatim_spans
from hab_trainer.text.steps import STEP_MARKER

_CALCULATOR_NOTE = re.compile(r"<<[\d\s.,+\-*/()=]+>>")
# Numbering would be left with gaps once steps are dropped.
_DECORATION = re.compile(
    rf"^(?:{STEP_MARKER.pattern})(?:\*\*)?[ \t]*"
    r"|^#{1,3} +"
    r"|(?<![\w)])\*\*(?=\S)|(?<=\S)\*\*(?![\w(])"
    r"|(?<![ \t])[ \t]+$"
    r"|(?<=\n\n)\n+",
    re.MULTILINE | re.IGNORECASE,
)


def clean_trace(text: str) -> str:
    """Remove step numbers, headings, bold marks, calculator notes and spare white space. Code and maths stay."""
    text = _CALCULATOR_NOTE.sub("", text.replace("\r\n", "\n")).strip()
    kept, position = [], 0
    for match in _DECORATION.finditer(blank(text, verbatim_spans(text))):
        kept.append(text[position : match.start()])
        position = match.end()
    return ("".join(kept) + text[position:]).strip()
