"""Reads arguments as strict JSON, so that policy, tool and audit cannot read them differently."""

import json
import math
from typing import Any, NoReturn

from pydantic_core import PydanticSerializationError, to_json

from callwarden_policy.errors import Fault, Invalid

MAX_BYTES = 1 << 20
MAX_DEPTH = 32


def parse_arguments(text: str) -> dict[str, Any]:
    if len(text) > MAX_BYTES or len(text.encode()) > MAX_BYTES:
        _refuse(
            "arguments_too_large", f"The arguments are larger than {MAX_BYTES} bytes. Send less in one call."
        )
    if not text.strip():
        return {}
    try:
        arguments = _decoder.decode(text)
        too_deep = text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(arguments)
        if "\\u" in text and not too_deep:
            to_json(arguments)
    except json.JSONDecodeError as error:
        if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
            _refuse(
                "truncated_json", "The arguments stop before their end. Send the whole JSON object again."
            )
        _refuse("invalid_json", f"The arguments are not JSON ({error}). Send one JSON object.")
    except RecursionError:
        too_deep = True
    except PydanticSerializationError:
        _refuse("invalid_json", "The arguments hold half of a surrogate pair. Send whole characters.")
    except ValueError:
        _refuse(
            "invalid_json",
            "A number in the arguments is not finite, or is too long. Send an ordinary number.",
        )
    if too_deep:
        _refuse("arguments_too_deep", f"The arguments are nested more than {MAX_DEPTH} deep. Flatten them.")
    if not isinstance(arguments, dict | None):
        _refuse("invalid_json", "The arguments must be one JSON object, with a member for each parameter.")
    return arguments or {}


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


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (
            each for parent in level for each in (parent.values() if isinstance(parent, dict) else parent)
        )
        level = (
            [each for each in members if isinstance(each, dict | list)]
            if isinstance(value, dict | list)
            else []
        )
    return bool(level)


_decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
