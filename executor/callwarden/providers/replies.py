"""Reads a model's reply without changing what it wrote."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple


class Unusable(Exception):
    """The runtime's request cannot be served, and nothing ran."""


class Asked(NamedTuple):
    """One call, as the model wrote it."""

    id: Any
    name: Any
    arguments: Any
    cut_off: bool = False


class Reply(NamedTuple):
    calls: list[Asked]
    cut_off: bool = False
    """By the token limit. A model that a filter stopped is not asked to go on."""
    malformed_call: bool = False


@dataclass(frozen=True)
class _Number:
    text: str


class _Repeating(dict[str, Any]):
    """An object that has a name twice. The pipeline refuses that, so it must get to see it."""

    pairs: list[tuple[str, Any]]


def parse(text: str) -> Any:
    try:
        return _decoder.decode(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise Unusable(f"The reply is not JSON ({error}).") from None


def exact_text(value: Any) -> str:
    if isinstance(value, dict):
        pairs = value.pairs if isinstance(value, _Repeating) else value.items()
        return "{" + ",".join([f"{exact_text(name)}:{exact_text(each)}" for name, each in pairs]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(exact_text, value)) + "]"
    return value.text if isinstance(value, _Number) else whole_characters(_encode(value))


def whole_characters(text: str) -> str:
    """Half a surrogate pair becomes its JSON escape."""
    return text.encode(errors="backslashreplace").decode()


def member(value: Any, *spellings: str) -> Any:
    """SDKs write an absent member as null, and Gemini's Python SDK writes its names in snake case."""
    if not isinstance(value, dict):
        return None
    return next((value[name] for name in spellings if value.get(name) is not None), None)


def objects(value: Any, what: str) -> list[dict[str, Any]]:
    found = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in found):
        raise Unusable(f"The {what} must be JSON objects.")
    return found


def sole(value: Any, what: str) -> dict[str, Any]:
    if len(found := objects(value, what)) > 1:
        raise Unusable(f"The reply has {len(found)} {what}. Give only the one to act on.")
    return found[0] if found else {}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) == len(pairs):
        return members
    repeating = _Repeating(members)
    repeating.pairs = pairs
    return repeating


_encode = json.JSONEncoder(ensure_ascii=False).encode
_decoder = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_Number, parse_float=_Number, parse_constant=_Number
)
