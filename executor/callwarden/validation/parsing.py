"""Reads arguments as strict JSON, so that policy, tool and audit cannot read them differently."""

import json
import math
import re
from typing import Any, NoReturn

from pydantic_core import PydanticSerializationError, to_json

from callwarden_policy.errors import Fault, Invalid

MAX_BYTES = 1 << 20
MAX_DEPTH = 32

_LAST_WORD = re.compile(r"[\w.+\\-]*+\s*+")
_NOT_WHOLE = "The arguments hold half of a surrogate pair. Send whole characters."


def parse_arguments(text: str) -> dict[str, Any]:
    check_size(text)
    return as_arguments(parse(text))


def check_size(text: str) -> None:
    try:
        too_large = len(text) > MAX_BYTES or len(text.encode()) > MAX_BYTES
    except UnicodeEncodeError:
        _refuse("invalid_json", _NOT_WHOLE)
    if too_large:
        _refuse(
            "arguments_too_large", f"The arguments are larger than {MAX_BYTES} bytes. Send less in one call."
        )


def parse(text: str, *, line_breaks: bool = False) -> Any:
    """Any JSON value, or None for a blank. With `line_breaks`, a string may hold them unescaped."""
    if not text.strip():
        return None
    try:
        value = _DECODERS[line_breaks].decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH:
            check_depth(value)
        if "\\u" in text:
            to_json(value)
    except json.JSONDecodeError as error:
        if _is_cut_off(text, error):
            _refuse(
                "truncated_json", "The arguments stop before their end. Send the whole JSON object again."
            )
        _refuse("invalid_json", f"The arguments are not JSON ({error}). Send one JSON object.")
    except RecursionError:
        _refuse_depth()
    except PydanticSerializationError:
        _refuse("invalid_json", _NOT_WHOLE)
    except ValueError:
        _refuse(
            "invalid_json",
            "A number in the arguments is not finite, or is too long. Send an ordinary number.",
        )
    return value


def as_arguments(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        _refuse("invalid_json", "The arguments must be one JSON object, with a member for each parameter.")
    return value or {}


def check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (
            each for parent in level for each in (parent.values() if isinstance(parent, dict) else parent)
        )
        level = [each for each in members if isinstance(each, (dict, list))]
    if level:
        _refuse_depth()


def _is_cut_off(text: str, error: json.JSONDecodeError) -> bool:
    if error.msg.startswith("Unterminated"):
        return True
    is_open = error.msg != "Extra data" and text.lstrip().startswith(("{", "[", '"'))
    return is_open and _LAST_WORD.fullmatch(text, error.pos) is not None


def _refuse_depth() -> NoReturn:
    _refuse("arguments_too_deep", f"The arguments are nested more than {MAX_DEPTH} deep. Flatten them.")


def _refuse(code: str, message: str) -> NoReturn:
    raise Invalid(Fault(code, message)) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        twice = next(name for name, _ in pairs if name in seen or seen.add(name))  # type: ignore[func-returns-value]
        _refuse("invalid_json", f"The name {twice[:100]!r} appears twice in one object. Give it once.")
    return members


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_DECODERS = [
    json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite, strict=strict)
    for strict in (True, False)
]
