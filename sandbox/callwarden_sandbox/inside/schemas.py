"""JSON Schemas from type hints, in the form that a model needs and the host can enforce."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

try:
    from pydantic import PydanticUserError, TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema
except ImportError as missing:
    raise ImportError(f"install pydantic 2 in this file's virtual environment ({missing})") from missing

_BEYOND_JSON_SCHEMA = {
    "choices",
    "custom_init",
    "decimal_places",
    "default_factory",
    "function",
    "max_digits",
    "now_op",
    "post_init",
    "strip_whitespace",
    "to_lower",
    "to_upper",
    "tz_constraint",
}
_BOUNDS = {"gt", "ge", "lt", "le", "multiple_of"}
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?"


class _ForModels(GenerateJsonSchema):
    """Titles only cost tokens, and a misspelt field must be reported rather than dropped."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)
        target = self.resolve_ref_schema(generated) if self._is_defined(generated) else generated
        if self.mode == "validation" and "properties" in target:
            target.setdefault("additionalProperties", False)
        return generated

    def _is_defined(self, generated: dict[str, Any]) -> bool:
        return self.json_to_defs_refs.get(generated.get("$ref", "")) in self.definitions

    # The formats date-time and time demand an offset, which Python's values often lack.
    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        if self.mode == "serialization":
            return {"type": "string"}
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": rf"^\d{{4}}-\d\d-\d\dT{_CLOCK}$"}
        return super().datetime_schema(schema)

    def time_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "pattern": rf"^{_CLOCK}(Z|[+-]\d\d:\d\d)?$"}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """A Decimal is written as `str` writes it, which may be 1E+3."""
        return {"type": "string"} if self.mode == "serialization" else super().decimal_schema(schema)


def input_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema(schema_generator=_ForModels)


def output_schema(hint: Any) -> dict[str, Any] | None:
    """None for a type that pydantic cannot describe, such as a DataFrame: it may still be returned."""
    try:
        return TypeAdapter(hint).json_schema(mode="serialization", schema_generator=_ForModels) or None
    except PydanticUserError as error:
        if error.code in ("schema-for-unknown-type", "invalid-for-json-schema"):
            return None
        raise


def needs_pydantic(adapter: TypeAdapter[Any]) -> bool:
    """Whether pydantic would refuse or change a value in ways that JSON Schema cannot state."""
    return any(_checks(adapter.core_schema))


def _checks(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        keys = {str(key).removeprefix("str_") for key, value in schema.items() if value not in (None, False)}
        if schema.get("type") != "call":
            yield from keys & _BEYOND_JSON_SCHEMA
        if schema.get("type") in ("decimal", "date", "time", "datetime", "timedelta"):
            yield from _BOUNDS.intersection(schema)
        schema = [value for key, value in schema.items() if key not in ("metadata", "serialization")]
    if isinstance(schema, (list, tuple)):
        for member in schema:
            yield from _checks(member)
