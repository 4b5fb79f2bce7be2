"""Writes back what validators and default factories made, so that policy judges what the tool gets."""

from __future__ import annotations

import json
from typing import Any

from callwarden_sandbox.authoring.errors import ToolError
from callwarden_sandbox.inside import worker
from callwarden_sandbox.inside.encoding import encode
from callwarden_sandbox.inside.signature import Signature

_ABSENT: Any = object()


def as_validated(signature: Signature, given: dict[str, Any], converted: dict[str, Any]) -> dict[str, Any]:
    """The tool's process converts these again, so each must convert to itself.

    One that was parsed into another kind of value, such as a text split into a list, stays as it was given.
    """
    if signature.plain:
        return given
    for name, value in converted.items():
        key = signature.keys[name]
        before = given.get(key, _ABSENT)
        after = _written(value, before)
        if after == before:
            continue
        try:
            settled = _written(signature.convert(encode({**given, key: after}))[name], after) == after
        except (TypeError, ValueError, AttributeError, ToolError):
            settled = False
        if settled:
            given = {**given, key: after}
        elif _kind(after) is _kind(before):
            raise worker.failure(
                "tool_crashed",
                f"A validator of {key} changes or refuses its own result, so policy and the tool would see "
                "different values. Tell the tool's author to make that change in the tool itself.",
            )
    return given


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def _written(value: Any, given: Any) -> Any:
    """`value` as a caller would write it, which is not how pydantic dumps secrets, aliases or computed fields."""
    if hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    earlier = given if isinstance(given, dict) else {}
    members = _members(value, earlier)
    if members is not None:
        written = {key: _written(each, earlier.get(key, _ABSENT)) for key, each in members.items()}
        return {key: each for key, each in written.items() if each is not _ABSENT}
    if isinstance(value, (list, tuple)):
        before = given if isinstance(given, list) and len(given) == len(value) else [_ABSENT] * len(value)
        items = [_written(*pair) for pair in zip(value, before, strict=True)]
        return given if _ABSENT in items else items
    if isinstance(value, (set, frozenset)):
        return sorted((_written(each, _ABSENT) for each in value), key=str)
    if (
        type(value).__name__ == "Decimal"
        and _kind(given) is float
        and type(value)(str(float(value))) == value
    ):
        return given if given == float(value) else float(value)  # Rego compares numbers, not their text.
    try:
        return given if isinstance(value, bytes) else json.loads(encode(value))
    except (TypeError, ValueError):
        return given


def _members(value: Any, given: dict[str, Any]) -> dict[str, Any] | None:
    if isinstance(value, dict):
        keys = json.loads(encode(dict.fromkeys(value)))
        return dict(zip(keys, value.values(), strict=False))
    fields = getattr(type(value), "__pydantic_fields__", None) or getattr(type(value), "model_fields", None)
    if fields and not getattr(value, "__pydantic_root_model__", False):
        named = {_key(name, field): getattr(value, name) for name, field in fields.items()}
        # A None that only stands for "left out" may be one that the field's own type refuses.
        members = {key: each for key, each in named.items() if each is not None or key in given}
        return {**members, **(getattr(value, "__pydantic_extra__", None) or {})}
    if hasattr(value, "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return None


def _key(name: str, field: Any) -> str:
    """The name that the schema shows: the first alias that is a plain name."""
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)
