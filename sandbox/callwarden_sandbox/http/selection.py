"""JMESPath over JSON text, without rounding any number that it passes through."""

import json
import math
from typing import Any

import jmespath

_DIGITS_THAT_A_FLOAT_KEEPS = 15


class _Long(float):
    """A number that remembers how it was written."""

    text: str


_Long.__name__ = "float"  # jmespath knows the types of values by their names.


def selected(text: str, expression: str) -> bytes:
    """Raises JSONDecodeError for the text, and ValueError or TypeError for the expression."""
    has_long = False

    def number(written: str) -> float:
        nonlocal has_long
        if len(written) <= _DIGITS_THAT_A_FLOAT_KEEPS and math.isfinite(short := float(written)):
            return short
        long, has_long = _Long(written), True
        long.text = written
        return long

    value = jmespath.search(expression, json.loads(text, parse_float=number, parse_constant=_not_json))
    # A text that was cut in the middle of an emoji holds half a surrogate pair, which UTF-8 cannot carry.
    return (_exactly(value) if has_long else _plainly(value)).encode(errors="replace")


_plainly = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def _exactly(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_exactly, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{_plainly(name)}:{_exactly(each)}' for name, each in value.items())}}}"
    return value.text if isinstance(value, _Long) else _plainly(value)


def _not_json(constant: str) -> Any:
    raise json.JSONDecodeError("not a number", constant, 0)
