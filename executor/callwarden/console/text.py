"""How values that others wrote reach a page."""

import json
import re
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape
from pydantic_core import to_json

# Python calls these printable, but they draw nothing: fillers, joiners, variation selectors and blanks.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U00016fe4\U0001d159\U000e0100-\U000e01ef]"
)


def _invisible_in(text: str) -> set[str]:
    return {char for char in set(text) - {"\n", "\t"} if not char.isprintable() or _BLANK.match(char)}


def hides_something(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(hides_something, [*value, *value.values()] if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_invisible_in(value))


def shown(value: Any) -> Markup:
    """Every expression of every template passes through here. A mark has no quotes, so it ends no attribute."""
    if isinstance(value, Markup):
        return value
    text = "" if value is None else str(value)
    marks = {ord(char): f"<mark>U+{ord(char):04X}</mark>" for char in _invisible_in(text)}
    return Markup(str(escape(text)).translate(marks))


def as_json(value: Any, indent: int | None = 2) -> str:
    return to_json(value, indent=indent).decode()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def brief(value: Any, most: int = 160) -> str:
    text = as_text(value)
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def moment(time: str, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    try:
        return datetime.fromisoformat(time).strftime(form)
    except ValueError:  # A damaged record.
        return time


def duration(ms: float | None) -> str:
    if ms is None:
        return "no data"
    for unit, size in (("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if ms >= size:
            return f"{round(ms / size, 1):g} {unit}"
    return f"{round(ms, 1 if ms < 100 else None):g} ms"
